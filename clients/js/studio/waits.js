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
    list.replaceChildren(...[...turns.values()].map(row).reverse())
  }

  byId('legend').append(...Object.entries(STAGES).map(([key, name]) => make('li', key, name)))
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
function row(stages) {
  const bar = make('div', 'stages')
  const told = Object.entries(STAGES).filter(([key]) => stages[key])
  for (const [key, name] of told) {
    const part = Object.assign(make('i', key), { title: `${name}: ${stages[key]} ms` })
    part.style.setProperty('--ms', String(stages[key]))
    bar.append(part)
  }
  bar.role = 'img'
  bar.ariaLabel = told.map(([key, name]) => `${name} ${stages[key]} ms`).join(', ')
  bar.style.setProperty('--ms', String(totalOf(stages)))
  return make('li', '', bar, make('b', '', `${totalOf(stages)} ms`))
}
