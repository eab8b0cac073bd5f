/** @import { Call, Events } from '../types/index.js' */
import { byId, follow, input, make, onSubmit } from './dom.js'

const POINTS = 40
const MOST_DELEGATIONS = 20

/** @param {Call} call @param {() => unknown} needCamera */
export function showWatch(call, needCamera) {
  const [query, threshold] = [input('query'), input('threshold')]
  /** @type {Events['watch.decision'][]} */ let decisions = []
  /** @type {number | undefined} */ let chosen // until then, the server's own

  /** @param {boolean} isOn */
  function show(isOn) {
    byId('stop-watch').hidden = byId('notes').hidden = !isOn
    byId('score').textContent = isOn ? 'waiting for a frame' : 'not watching'
    decisions = []
    plot(decisions, threshold.valueAsNumber)
  }

  onSubmit('watch-form', () => {
    call.watch(query.value.trim(), { threshold: chosen })
    show(true)
    needCamera()
  })
  byId('stop-watch').onclick = () => {
    call.watch(null)
    show(false)
    byId('memory').replaceChildren()
    query.focus()
  }
  threshold.oninput = () => {
    chosen = threshold.valueAsNumber
    plot(decisions, chosen)
  }
  threshold.onchange = () => call.settings.watch && call.update({ watch: { threshold: chosen } })

  call.on('watch.decision', (decision) => {
    if (byId('stop-watch').hidden) return
    threshold.valueAsNumber = chosen ?? decision.threshold
    byId('score').textContent = decision.score?.toFixed(2) ?? 'say what to watch for'
    if (decision.score !== null) decisions = [...decisions, decision].slice(-POINTS)
    plot(decisions, chosen ?? decision.threshold)
  })
  call.on('watch.memory', ({ long_term_memory, mid_term_summaries }) => {
    const notes = mid_term_summaries.map((each) => [each.frame_range, each.summary_text])
    if (long_term_memory) notes.unshift(['Earlier', long_term_memory])
    const rows = notes.map(([when, text]) => make('li', '', make('b', '', when), text))
    byId('memory').replaceChildren(...rows)
  })
  call.on('watch.delegation', showDelegation)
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
  follow(list, MOST_DELEGATIONS)
}
