/** @import { Call, Events, UnderstoodRequest, WatchRequest } from '../types/index.js' */
import { newId } from '../sdk/frames.js'
import { button, byId, input, make, onSubmit, trim } from './dom.js'

const POINTS = 40
const MOST_DELEGATIONS = 20

/** @param {Call} call @param {ReturnType<typeof import('./camera.js').showCamera>} sight */
export function showWatch(call, sight) {
  const [query, threshold] = [input('query'), input('threshold')]
  /** @type {Events['watch.decision'][]} */ let decisions = [] // the best of each frame
  /** @type {UnderstoodRequest[]} */ let standing = []
  /** @type {WatchRequest[]} */ let unread = []
  /** @type {number | undefined} */ let chosen // until then, the server's own

  /** @param {WatchRequest[]} requests */
  function ask(requests) {
    const given = requests.map(({ id, query }) => ({ id, query }))
    call.send({
      type: 'session.update',
      session: { watch: { requests: given } },
      event_id: 'watch',
    })
  }

  /** @param {WatchRequest | UnderstoodRequest} request */
  function row(request) {
    const stop = button('Stop', () => {
      unread = unread.filter((each) => each !== request)
      ask([...standing, ...unread].filter((each) => each !== request))
      draw()
    })
    stop.ariaLabel = `Stop watching: ${request.query}`
    const how = 'conditions' in request ? described(request) : 'Reading…'
    return make('li', '', make('div', '', make('b', '', request.query ?? ''), how), stop)
  }

  function draw() {
    byId('requests').replaceChildren(...[...standing, ...unread].map(row))
    const state = sight.source ? 'waiting for a frame' : 'no picture'
    byId('score').textContent = standing.length ? state : 'not watching'
    decisions = []
    plot(decisions, threshold.valueAsNumber)
  }

  onSubmit('watch-form', () => {
    if (!query.value.trim()) return
    unread.push({ id: newId(), query: query.value.trim() })
    ask([...standing, ...unread])
    query.value = ''
    draw()
    sight.need()
  })
  // With a picture, a request may be spoken or typed too, and it is then listed.
  sight.onChange = () => {
    const isIdle = !(sight.source || standing.length || unread.length)
    call.update({ watch: isIdle ? null : { threshold: chosen } })
    draw()
  }
  threshold.oninput = () => {
    chosen = threshold.valueAsNumber
    plot(decisions, chosen)
  }
  threshold.onchange = () => call.settings.watch && call.update({ watch: { threshold: chosen } })

  call.on('watch.requests', ({ requests }) => {
    standing = requests
    unread = unread.filter(({ id }) => !requests.some((each) => each.id === id))
    draw()
  })
  call.on('error', ({ error }) => {
    if (error.event_id !== 'watch' && !error.param?.startsWith('session.watch')) return
    const refused = error.event_id ? unread.pop() : unread.shift()
    query.value ||= refused?.query ?? ''
    draw()
  })
  call.on('watch.decision', (decision) => {
    if (decision.score === null || !sight.source || !standing.length) return
    const rivals =
      decisions.at(-1)?.timestamp_ms === decision.timestamp_ms ? decisions.splice(-1) : []
    const rank = (/** @type {typeof decision} */ { action, score }) =>
      Number(action !== 'silence') + (score ?? 0)
    const [best] = [decision, ...rivals].sort((one, other) => rank(other) - rank(one))
    decisions = [...decisions, best].slice(-POINTS)
    threshold.valueAsNumber = chosen ?? best.threshold
    byId('score').textContent = best.score?.toFixed(2) ?? ''
    plot(decisions, chosen ?? best.threshold)
  })
  call.on('watch.memory', showMemory)
  call.on('watch.delegation', showDelegation)
  call.on('state', ({ state }) => {
    if (state !== 'closed') return
    standing = []
    unread = []
    draw()
  })
  for (const id of ['memory', 'delegations']) byId(id).replaceChildren()
}

/** @param {UnderstoodRequest} request */
function described({ conditions, combine, seconds }) {
  const told = conditions.map(({ question, answer }) => `${answer} to “${question}”`)
  const what = told.join(combine === 'all' ? ' and ' : ' or ') || 'any notable change'
  return `Alerts on ${what}${seconds ? `, after ${seconds} s` : ''}`
}

/** @param {Events['watch.memory']} event */
function showMemory({ long_term_memory, mid_term_summaries }) {
  const blocks = [...long_term_memory.matchAll(/^<(.+)>\n(.*)/gm)].map((found) => found.slice(1))
  const chunks = mid_term_summaries.map((each) => [each.frame_range, each.summary_text])
  const timed = (/** @type {string} */ text) =>
    text.replace(/(\d+)\.\d seconds/g, (_, seconds) => {
      return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, '0')}`
    })
  const rows = [...blocks, ...chunks].map(([range, text]) => {
    const lines = timed(text).split(/ (?=At \d+:\d\d: )/)
    const heading = make('b', '', timed(range).replace('-', ' to '))
    return make('li', '', heading, ...lines.map((line) => make('p', '', line)))
  })
  byId('memory').replaceChildren(...rows.reverse())
}

/** @param {Events['watch.decision'][]} decisions @param {number} threshold */
function plot(decisions, threshold) {
  const y = (/** @type {number} */ score) => 92 - 84 * score
  const x = (/** @type {number} */ at) => 8 + (284 * at) / Math.max(9, decisions.length - 1)
  const points = decisions.map(({ score }, at) => `${x(at)} ${y(score ?? 0)}`)
  const line = points.length ? `M${points.join('L')}h0` : ''
  const alerts = points.filter((_, at) => decisions[at].action !== 'silence')
  byId('plot-line').setAttribute('d', line)
  byId('plot-area').setAttribute('d', line && `${line}V100H${x(0)}Z`)
  byId('plot-alerts').setAttribute('d', alerts.map((point) => `M${point}h0`).join(''))
  byId('plot-threshold').setAttribute('d', `M0 ${y(threshold)}H300`)
}

/** @param {Events['watch.delegation']} event */
function showDelegation({ task_id, question, status, digest, reason, media }) {
  const list = byId('delegations')
  const outcome = digest ?? reason ?? (status === 'submitted' ? 'Working…' : 'Cancelled')
  const row = make('li', '', make('b', '', question), outcome)
  row.dataset.id = task_id
  if (media) row.append(Object.assign(make('img', ''), { src: media, alt: question }))
  const earlier = list.querySelector(`[data-id="${CSS.escape(task_id)}"]`)
  if (earlier) earlier.replaceWith(row)
  else list.append(row)
  trim(list, MOST_DELEGATIONS)
}
