/** @import { Call, Settings, TurnDetection } from '../types/index.js' */
import { byId, input, onSubmit } from './dom.js'
import { notify } from './notices.js'

const instructions = () => byId('instructions', HTMLTextAreaElement)
const select = (/** @type {string} */ id) => byId(id, HTMLSelectElement)
/** @type {string | undefined} */ let usualInstructions // the server's, for when the box is empty

/** @returns {Settings} */
export function chosenSettings() {
  const silence = input('silence')
  const silence_duration_ms = silence.validity.valid ? silence.valueAsNumber : undefined
  /** @type {Record<string, TurnDetection | null>} */
  const detections = {
    server_vad: { type: 'server_vad', silence_duration_ms },
    semantic_vad: { type: 'semantic_vad' },
    manual: null,
  }
  const turn_detection = detections[select('turns').value]
  return {
    timings: true,
    instructions: instructions().value || usualInstructions,
    audio: {
      input: { transcription: { model: 'whisper-1' }, turn_detection },
      output: { voice: select('voice').value || undefined },
    },
  }
}

/** @param {Call} call @param {() => void} restart */
export function showSettings(call, restart) {
  let hasSpoken = false
  usualInstructions ??= call.settings.instructions
  instructions().value ||= usualInstructions ?? ''
  call.on('response.content_part.added', () => {
    hasSpoken = true
  })
  onSubmit('settings-form', () => {})
  byId('settings-form').onchange = ({ target }) => {
    byId('silence-field').hidden = select('turns').value !== 'server_vad'
    if (target === input('silence') && !input('silence').reportValidity()) return
    if (target !== select('voice') || !hasSpoken) return call.update(chosenSettings())
    if (confirm('A conversation keeps its voice. Start a new one with this voice?'))
      return restart()
    select('voice').value = call.settings.audio?.output?.voice ?? ''
  }
}

/** @param {string} apiKey */
export async function listVoices(apiKey) {
  if (select('voice').length) return
  const response = await fetch('v1/audio/voices', { headers: { 'api-key': apiKey } })
  if (!response.ok) return notify('The server did not list its voices.')
  for (const name of (await response.json()).voices) {
    select('voice').add(new Option(name, name, false, name === 'alloy'))
  }
}
