/** @import { Call } from '../types/index.js' */
import { byId, make } from './dom.js'

const MOST_ROWS = 5
const SOUND_DUE_MS = 200 // a row is drawn once its sound has begun, so as not to delay it
const STAGES = {
  quiet_ms: 'Pause',
  transcribe_ms: 'Transcribe',
  prefill_ms: 'Read',
  phrase_ms: 'Write',
  talk_ms: 'Speak',
  held_ms: 'Ready early',
  travel_ms: 'Link and audio',
}

/** @param {Call} call */
export function showWaits(call) {
  const list = byId('waits')
  /** @type {Map<string, Record<string, number>>} */ const turns = new Map()
  let isRemark = false

  function draw() {
    const totals = [...turns.values()].map(totalOf)
    list.style.setProperty('--longest', String(Math.max(...totals)))
    const newestFirst = [...turns.values()].reverse()
    list.replaceChildren(...newestFirst.map(row))
    explain(newestFirst[0], list.querySelector('button'))
  }

  call.on('response.created', ({ response }) => {
    isRemark = !!response.metadata?.antiphon_watch
  })
  call.on('response.timings', (event) => {
    if (isRemark) return
    const stages = Object.entries(event).filter(([key]) => key in STAGES)
    turns.set(event.response_id, Object.fromEntries(stages.map(([key, ms]) => [key, Number(ms)])))
    for (const id of [...turns.keys()].slice(0, -MOST_ROWS)) turns.delete(id)
    setTimeout(() => turns.get(event.response_id)?.travel_ms ?? draw(), SOUND_DUE_MS)
  })
  call.on('wait', ({ response_id, ms }) => {
    const stages = turns.get(response_id)
    if (stages) stages.travel_ms = Math.max(0, ms - totalOf(stages))
    draw()
  })
}

/** @param {Record<string, number>} stages */
const totalOf = (stages) => Object.values(stages).reduce((sum, ms) => sum + ms, 0)

/** @param {Record<string, number>} stages */
const timed = (stages) => Object.entries(STAGES).filter(([key]) => stages[key])

/** Gives one row's figures in words. @param {Record<string, number>} stages @param {Element | null} row */
function explain(stages, row) {
  const told = timed(stages).map(([key, name]) => make('li', key, `${name} ${stages[key]} ms`))
  byId('legend').replaceChildren(...told)
  for (const each of byId('waits').querySelectorAll('button'))
    each.ariaCurrent = String(each === row)
}

/** @param {Record<string, number>} stages */
function row(stages) {
  const bar = make('span', 'stages')
  for (const [key] of timed(stages)) {
    const part = make('i', key)
    part.style.setProperty('--ms', String(stages[key]))
    bar.append(part)
  }
  bar.style.setProperty('--ms', String(totalOf(stages)))
  const choice = make('button', 'quiet', bar, make('b', '', `${totalOf(stages)} ms`))
  choice.onclick = () => explain(stages, choice)
  return make('li', '', choice)
}
