/** @import { Call, Settings, TurnDetection } from '../types/index.js' */
import { button, byId, input, make, onSubmit } from './dom.js'
import { stored } from './storage.js'

/** @typedef {{ name: string, description: string, parameters: string }} ToolText */

const TYPING_MS = 400
const FIELDS = /** @type {const} */ ([
  'agent',
  'transport',
  'instructions',
  'voice',
  'turns',
  'silence',
])
const CITY = { type: 'object', properties: { city: { type: 'string' } }, required: ['city'] }
const BLANK = {
  agent: '',
  transport: /** @type {'websocket' | 'webrtc'} */ ('websocket'),
  instructions: '',
  voice: '',
  turns: 'server_vad',
  silence: '500',
  tools: /** @type {ToolText[]} */ ([]),
  variables: /** @type {Record<string, string>} */ ({}),
}
const kept = stored('localStorage', 'settings', BLANK)
export const chosen = { ...BLANK, ...kept.read() }

/** @type {{ instructions: string, voices: string[], agents: Record<string, Record<string, string>> } | undefined} */
let choices
/** @type {Call | undefined} */ let call
let restart = () => {}
let [triedKey, sent, timer, unanswered, hasSpoken] = ['\n', '', 0, 0, false]

/** @param {ToolText} tool Returns its parameters, or what is wrong with it. */
function checked({ name, parameters }) {
  if (!/^[\w-]{1,64}$/.test(name)) return 'A name has only letters, digits, _ and -.'
  if (chosen.tools.filter((each) => each.name === name).length > 1)
    return 'Two tools have this name.'
  try {
    const schema = JSON.parse(parameters.trim() || '{}')
    return schema?.constructor === Object ? schema : 'The parameters must be a JSON object.'
  } catch (error) {
    return `The parameters are not JSON: ${/** @type {Error} */ (error).message}`
  }
}

/** @returns {Settings} */
export function chosenSettings() {
  const shown = { timings: true, audio: { input: { transcription: { model: 'whisper-1' } } } }
  if (chosen.agent) {
    const names = Object.keys(choices?.agents[chosen.agent] ?? {})
    const given = Object.entries(chosen.variables).filter(
      ([name, text]) => text && names.includes(name),
    )
    return { ...shown, prompt: { id: chosen.agent, variables: Object.fromEntries(given) } }
  }
  const silence_duration_ms = input('silence').validity.valid ? Number(chosen.silence) : undefined
  /** @type {Record<string, TurnDetection | null>} */
  const detections = {
    server_vad: { type: 'server_vad', silence_duration_ms },
    semantic_vad: { type: 'semantic_vad' },
    manual: null,
  }
  const tools = chosen.tools.map((tool) => ({
    type: 'function',
    ...tool,
    parameters: checked(tool),
  }))
  return {
    timings: true,
    instructions: chosen.instructions || choices?.instructions,
    tools: tools.filter(({ parameters }) => typeof parameters === 'object'),
    audio: {
      input: { ...shown.audio.input, turn_detection: detections[chosen.turns] },
      output: { voice: chosen.voice || undefined },
    },
  }
}

/** Sends what has changed at once, as before a message. */
export function applySettings() {
  const settings = chosenSettings()
  if (call && sent !== JSON.stringify(settings)) {
    if (chosen.agent) return
    sent = JSON.stringify(settings)
    unanswered++
    call.send({ type: 'session.update', session: settings, event_id: 'settings' })
  } else if (!unanswered && byId('applied').textContent === 'Applying…') tell('In force')
}

/** @param {string} text */
const tell = (text) => byId('applied').replaceChildren(call ? text : '')

function edited() {
  kept.write(chosen)
  byId('own').hidden = !!chosen.agent
  byId('silence-field').hidden = chosen.turns !== 'server_vad'
  for (const [at, problem] of [...byId('tools').querySelectorAll('.problem')].entries()) {
    const found = checked(chosen.tools[at])
    problem.textContent = typeof found === 'string' ? `${found} It is not offered.` : ''
  }
  tell('Applying…')
  clearTimeout(timer)
  // A call keeps the variables that its agent began with.
  const needsRestart = () => call && chosen.agent && sent !== JSON.stringify(chosenSettings())
  timer = setTimeout(() => (needsRestart() ? restart() : applySettings()), TYPING_MS)
}

/**
 * @template {Record<string, string>} Owner
 * @param {string} label @param {Owner} owner @param {keyof Owner & string} name
 * @param {HTMLInputElement | HTMLTextAreaElement} box
 */
function field(label, owner, name, box = make('input', '')) {
  box.value = owner[name] ?? ''
  box.oninput = () => Object.assign(owner, { [name]: box.value })
  return make('label', box instanceof HTMLTextAreaElement ? 'wide' : '', label, box)
}

function drawTools() {
  const editors = chosen.tools.map((tool) => {
    const schema = Object.assign(make('textarea', 'code'), { rows: 3, spellcheck: false })
    const remove = button('Remove', () => {
      chosen.tools = chosen.tools.filter((each) => each !== tool)
      drawTools()
    })
    const about = [field('Tool name', tool, 'name'), field('What it does', tool, 'description')]
    const parameters = field('Parameters, as a JSON schema', tool, 'parameters', schema)
    return make('div', 'tool fields', ...about, parameters, make('p', 'problem'), remove)
  })
  byId('tools').replaceChildren(...editors)
  edited()
}

function drawVariables() {
  const fields = Object.entries(choices?.agents[chosen.agent] ?? {}).map(([name, placeholder]) =>
    field(name, chosen.variables, name, Object.assign(make('input', ''), { placeholder })),
  )
  byId('variables').replaceChildren(...fields)
}

/** @param {() => void} beginAgain */
export function setUpSettings(beginAgain) {
  restart = beginAgain
  for (const name of FIELDS) input(name).value = chosen[name]
  onSubmit('settings-form', () => {})
  byId('settings-form').oninput = ({ target }) => {
    const name = FIELDS.find((each) => input(each) === target)
    if (name) Object.assign(chosen, { [name]: input(name).value })
    if (name === 'agent') drawVariables()
    // A session keeps these, so the conversation goes on in a new one.
    if (call && (name === 'agent' || name === 'transport' || (name === 'voice' && hasSpoken)))
      restart()
    edited()
  }
  byId('add-tool').onclick = () => {
    const example = { name: 'get_weather', description: 'Get the current weather for a city.' }
    const blank = { name: `tool_${chosen.tools.length + 1}`, description: '' }
    chosen.tools.push({
      ...(chosen.tools.length ? blank : example),
      parameters: JSON.stringify(CITY),
    })
    drawTools()
  }
  drawTools()
}

/** @param {Call} opened */
export function showSettings(opened) {
  ;[call, sent, unanswered, hasSpoken] = [opened, JSON.stringify(chosenSettings()), 0, false]
  opened.on('session.created', () => chosen.agent && tell('In force'))
  opened.on('response.content_part.added', () => {
    hasSpoken = true
  })
  opened.on('session.updated', () => {
    unanswered = 0
    if (sent === JSON.stringify(chosenSettings())) tell('In force')
  })
  opened.on('error', ({ error }) => {
    if (error.event_id !== 'settings') return
    unanswered = 0
    tell('Refused; the last settings stand')
  })
  opened.on('state', ({ state }) => {
    if (state !== 'closed') return
    call = undefined
    tell('')
  })
}

/** @param {string} apiKey */
export async function loadChoices(apiKey) {
  if (triedKey === apiKey || /[^ -~]/.test(apiKey)) return
  triedKey = apiKey
  const response = await fetch('studio/choices', { headers: { 'api-key': apiKey } }).catch(() => {})
  if (!response || response.status >= 500) triedKey = '\n'
  if (!response?.ok) return
  const { voices, agents, instructions } = await response.json()
  choices = { voices, agents, instructions }
  const options = (/** @type {string[]} */ names) => names.map((name) => new Option(name, name))
  byId('voice').replaceChildren(...options(voices))
  byId('agent').replaceChildren(new Option('Your own', ''), ...options(Object.keys(agents)))
  input('voice').value = voices.includes(chosen.voice) ? chosen.voice : voices[0]
  chosen.voice = voices.includes(chosen.voice) ? chosen.voice : ''
  input('agent').value = chosen.agent = chosen.agent in agents ? chosen.agent : ''
  input('instructions').placeholder = instructions
  drawVariables()
  edited()
}
