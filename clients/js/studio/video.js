/** @import { Call } from '../types/index.js' */
import { byId, input, onSubmit } from './dom.js'
import { notify } from './notices.js'

const BLEND_CHUNKS = 3

/** @param {Call} call @param {boolean} hears */
export function showVideo(call, hears) {
  const [prompt, follow] = [input('prompt'), input('follow')]
  const element = byId('generated', HTMLVideoElement)
  const blend = byId('blend', HTMLProgressElement)
  let startId = ''
  let steerId = ''
  let running = false
  let unfinished = 0 // one may be started while the last is still stopping
  let [lastId, lastText] = ['', '']

  /** @param {boolean} isOn */
  function show(isOn) {
    running = follow.disabled = isOn
    byId('stop-video', HTMLButtonElement).disabled = blend.hidden = !isOn
    byId('draw').textContent = isOn ? 'Steer' : 'Draw'
    byId('blend-state').textContent = isOn ? 'Showing' : 'Stopped'
    prompt.placeholder = isOn ? 'a blue square' : 'a red ball'
  }

  function ended() {
    if (--unfinished <= 0) show(false)
  }

  follow.closest('label')?.toggleAttribute('hidden', !hears)
  onSubmit('video-form', () => {
    const text = prompt.value.trim()
    prompt.value = ''
    if (!text) return
    notify('server')
    lastText = text
    if (running) {
      lastId = call.steer(text, BLEND_CHUNKS)
      return
    }
    lastId = startId = call.startVideo(text, { element, follow_speech: follow.checked })
    unfinished++
    byId('blend-prompt').textContent = text
    blend.value = BLEND_CHUNKS
    show(true)
  })
  byId('stop-video').onclick = () => {
    call.stopVideo()
    show(false)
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
  call.on('error', ({ error }) => {
    if (error.event_id === lastId) prompt.value ||= lastText
    if (error.event_id === startId) ended()
  })
  call.on('output_video.done', ended)
  call.on('state', ({ state }) => state === 'closed' && show(false))
}
