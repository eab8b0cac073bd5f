/** @import { Call, Microphone } from '../types/index.js' */
import { byId, press } from './dom.js'
import { notify, whyNoDevice } from './notices.js'
import { stored } from './storage.js'

const SHORTEST_TURN_MS = 250
const keptMute = stored('sessionStorage', 'muted', false)

/**
 * The microphone: its level, mute and push-to-talk.
 * @param {Call} call
 */
export function showVoice(call) {
  const [mute, hold] = [byId('mute'), byId('hold')]
  /** @type {Microphone | undefined} */ let microphone
  // It outlasts the call, since a new voice, End and a reload each lead to a new one.
  let muted = keptMute.read()
  let isOpening = false // a press of Mute in that time must still count
  let heldSince = 0

  function refresh() {
    if (call.state === 'closed') return
    const isManual = call.settings.audio?.input?.turn_detection === null
    hold.hidden = !(microphone && isManual)
    mute.hidden = !hold.hidden
    mute.textContent = microphone || isOpening ? 'Mute' : 'Microphone'
    press(mute, muted)
    press(hold, heldSince > 0)
    if (microphone) microphone.muted = isManual ? !heldSince : muted
  }

  async function open() {
    isOpening = true
    refresh()
    try {
      microphone = await call.startMicrophone({ muted: true })
      microphone.stream.getAudioTracks()[0].addEventListener('ended', lose)
      notify('microphone')
    } catch (error) {
      const why = whyNoDevice('microphone', /** @type {Error} */ (error))
      if (why) notify('microphone', `${why} You can still type.`)
    }
    isOpening = false
    refresh()
  }

  function lose() {
    microphone = undefined
    notify('microphone', 'The microphone has gone. Press Microphone to open one again.')
    refresh()
  }

  function talk() {
    if (heldSince) return
    heldSince = performance.now()
    call.interrupt()
    call.send({ type: 'input_audio_buffer.clear' })
    refresh()
  }

  function release() {
    if (heldSince && performance.now() - heldSince > SHORTEST_TURN_MS) {
      call.commit()
      call.respond()
    }
    heldSince = 0
    refresh()
  }

  function drawLevels() {
    if (call.state === 'closed') return
    byId('your-level').style.scale = `${microphone?.level ?? 0} 1`
    byId('its-level').style.scale = `${call.speaker?.level ?? 0} 1`
    setTimeout(drawLevels, 50)
  }

  mute.onclick = () => {
    if (!(microphone || isOpening)) return open()
    muted = !muted
    keptMute.write(muted)
    return refresh()
  }
  hold.onpointerdown = (event) => {
    hold.setPointerCapture(event.pointerId)
    talk()
  }
  hold.onkeydown = ({ key }) => {
    if (key === ' ' || key === 'Enter') talk()
  }
  hold.onpointerup = hold.onpointercancel = hold.onkeyup = hold.onblur = release
  hold.oncontextmenu = (event) => event.preventDefault()
  call.on('session.updated', refresh)
  drawLevels()
  open()
}
