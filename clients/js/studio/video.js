/** @import { Call } from '../types/index.js' */
import { byId, input, onSubmit } from './dom.js'

const BLEND_CHUNKS = 3

/** @param {Call} call @param {boolean} hears */
export function showVideo(call, hears) {
  const [prompt, follow] = [input('prompt'), input('follow')]
  const element = byId('generated', HTMLVideoElement)
  const blend = byId('blend', HTMLProgressElement)
  let startId = ''
  let steerId = ''
  let running = false

  /** @param {boolean} isOn */
  function show(isOn) {
    running = follow.disabled = isOn
    byId('stop-video').hidden = blend.hidden = !isOn
    byId('draw').textContent = isOn ? 'Steer' : 'Draw'
    byId('blend-state').textContent = isOn ? 'Showing' : 'Stopped'
    prompt.placeholder = isOn ? 'a blue square' : 'a red ball'
  }

  follow.closest('label')?.toggleAttribute('hidden', !hears)
  onSubmit('video-form', () => {
    const text = prompt.value.trim()
    prompt.value = ''
    if (!text) return
    if (running) return call.steer(text, BLEND_CHUNKS)
    startId = call.startVideo(text, { element, follow_speech: follow.checked })
    byId('blend-prompt').textContent = text
    blend.value = BLEND_CHUNKS
    return show(true)
  })
  byId('stop-video').onclick = () => {
    call.stopVideo()
    prompt.focus()
  }

  call.on('output_video.steer.queued', (event) => {
    steerId = event.event_id
    blend.value = 0
    byId('blend-state').textContent = 'Blending to'
    byId('blend-prompt').textContent = event.prompt
  })
  call.on('output_video.chunk', ({ active_event_ids, completed_event_ids }) => {
    element.hidden = false
    if (active_event_ids.includes(steerId)) blend.value++
    if (completed_event_ids.includes(steerId)) byId('blend-state').textContent = 'Showing'
  })
  call.on('error', ({ error }) => error.event_id === startId && show(false))
  call.on('output_video.done', () => show(false))
}
