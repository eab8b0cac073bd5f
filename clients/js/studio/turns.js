import { button, byId, clock, make, trim } from './dom.js'
import { stored } from './storage.js'

/**
 * @typedef {object} Turn
 * @property {string} id
 * @property {'user' | 'assistant' | 'tool' | 'call'} role A `call` only marks where one began.
 * @property {string} text For a tool, its arguments.
 * @property {number} time
 * @property {string} [unheard] What an interruption cut off.
 * @property {'sending' | 'unsent'} [delivery]
 * @property {boolean} [isAlert]
 * @property {string} [name] A tool's.
 * @property {string} [output] A tool's.
 */

const MOST_TURNS = 500
const kept = stored('sessionStorage', 'transcript', /** @type {Turn[]} */ ([]))
/** The transcript outlasts its calls, and a reload. */
export const turns = kept.read()
/** @type {WeakMap<Turn, HTMLElement>} */ const elements = new WeakMap()

addEventListener('pagehide', () => kept.write(turns))
addEventListener('visibilitychange', () => kept.write(turns))

/** @param {string} id */
export const turnOf = (id) => turns.findLast((turn) => turn.id === id)

export const lastCall = () => turns.slice(turns.findLastIndex(({ role }) => role === 'call') + 1)

/** @param {Omit<Turn, 'time'>} given */
export function add(given) {
  const turn = { ...given, time: Date.now() }
  turns.push(turn)
  turns.splice(0, turns.length - MOST_TURNS)
  draw(turn)
  trim(byId('transcript'), MOST_TURNS)
  return turn
}

/** @param {Turn | undefined} turn */
export function remove(turn) {
  if (!turn) return
  turns.splice(turns.indexOf(turn), 1)
  elements.get(turn)?.remove()
}

/** @param {Turn} turn */
function heading({ role, name, isAlert, time, unheard, delivery }) {
  if (role === 'call') return `Call at ${clock(time)}`
  if (role === 'tool') return `Tool call · ${name}`
  const who = role === 'user' ? 'You' : isAlert ? `Alert at ${clock(time)}` : 'Antiphon'
  const state = { sending: 'sending', unsent: 'not sent' }
  return [who, unheard === undefined ? '' : 'interrupted', delivery && state[delivery]]
    .filter(Boolean)
    .join(' · ')
}

/** Shows a turn as it now is, and returns its element. @param {Turn} turn */
export function draw(turn) {
  const element = elements.get(turn) ?? make('div', '', make('small', ''), make('p', ''))
  if (!elements.has(turn)) byId('transcript').append(element)
  elements.set(turn, element)
  element.className = `turn ${turn.role} ${turn.isAlert ? 'alert' : ''} ${turn.delivery ?? ''}`
  const [name, words] = element.children
  name.textContent = heading(turn)
  words.textContent = wordsOf(turn)
  if (turn.unheard) words.append(make('del', '', turn.unheard))
  return element
}

/** @param {Turn} turn @param {(text: string) => void} send */
export function markUnsent(turn, send) {
  turn.delivery = 'unsent'
  const again = button('Send again', () => {
    remove(turn)
    send(turn.text)
  })
  draw(turn).append(again)
}

/** @param {Turn} turn */
const wordsOf = ({ text, output }) => (output ? `${text} → ${output}` : text)

export function asText() {
  const line = (/** @type {Turn} */ turn) =>
    turn.role === 'call' ? `\n${heading(turn)}` : `${heading(turn)}: ${wordsOf(turn)}`
  return `${turns.map(line).join('\n').trim()}\n`
}
