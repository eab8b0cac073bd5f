/** @import * as Api from '../types/index.js' */
import { openCamera } from './camera.js'
import { Connection } from './connection.js'
import { AntiphonError, namingDevice, warnOfUnknown } from './errors.js'
import { newId } from './frames.js'
import { openMicrophone } from './microphone.js'
import { RATE } from './pcm.js'
import { Playback } from './playback.js'
import { RemoteSpeaker } from './remote-speaker.js'
import { Speaker } from './speaker.js'
import { Tools } from './tools.js'
import { Videos } from './videos.js'
import { WebRtc } from './webrtc.js'

const OPTIONS = 'url secret settings transport iceServers speaker audioContext WebSocket'.split(' ')

/** @implements {Api.Call} */
export class Call {
  /** @type {Api.Settings} */ settings = {}
  /** @type {Speaker | RemoteSpeaker | undefined} */ speaker
  /** @type {Map<(event: Api.AnyEvent) => void, string>} */ #listeners = new Map()
  /** @type {(() => void)[]} */ #cleanUps = []
  /** @type {AudioContext | undefined} */ #context
  /** @type {Playback | undefined} */ #playback
  /** @type {Api.Microphone | undefined} */ #microphone
  /** @type {Api.Camera | undefined} */ #camera
  /** @type {WebRtc | undefined} */ #webRtc
  #closing = new AntiphonError('closed', 'The call has been closed.')
  #cancelId = newId()
  #tools = new Tools(this)
  #videos = new Videos()
  #connection

  /** @param {Api.ConnectOptions} options */
  constructor(options) {
    warnOfUnknown('connect', options, OPTIONS)
    this.#context = options.audioContext
    this.#tools.declared = options.settings?.tools
    const { transport = 'websocket', speaker: plays = 'AudioContext' in globalThis } = options
    if (transport === 'webrtc') {
      const speaker = plays ? new RemoteSpeaker(this.#audio()) : undefined
      this.speaker = speaker
      this.#webRtc = new WebRtc(options, (stream) => speaker?.play(stream))
    } else if (transport !== 'websocket') {
      throw new AntiphonError('invalid_value', "transport: Expected 'websocket' or 'webrtc'.")
    } else if (plays) {
      this.speaker = new Speaker(this.#audio())
      this.#playback = new Playback(this.speaker, this, (event) => this.#emit(event))
    }
    this.#connection = new Connection(options, (event) => this.#see(event), this.#webRtc)
    this.ready = this.next('state').then(({ state }) => {
      if (state === 'closed') throw this.#closing
    })
    this.ready.catch(() => {}) // a program may listen for `state` instead
    // Or the server would keep the session's seat, for a page that will never resume it.
    if ('document' in globalThis) this.#untilClosed('pagehide', () => this.close())
  }

  get state() {
    return this.#connection.state
  }

  /** @param {string} type @param {(event: never) => void} listener */
  on(type, listener) {
    /** @param {Api.AnyEvent} event */
    const filtered = (event) => {
      if (type === '*' || type === event.type) listener(/** @type {never} */ (event))
    }
    this.#listeners.set(filtered, type)
    return () => void this.#listeners.delete(filtered)
  }

  /** @type {Api.Call['next']} */
  next(type) {
    return new Promise((resolve, reject) => {
      if (this.state === 'closed') return reject(this.#closing)
      const off = this.on('*', (/** @type {Api.AnyEvent} */ event) => {
        if (event.type === type) resolve(/** @type {never} */ (event))
        else if (this.state === 'closed') reject(this.#closing)
        else return
        off()
      })
    })
  }

  /** @param {Api.ClientEvent} event */
  send(event) {
    this.#connection.send(event)
  }

  /** @param {Api.Settings} session */
  update(session) {
    this.#tools.declared = session.tools ?? this.#tools.declared
    this.send({ type: 'session.update', session })
  }

  /** @param {string} text */
  say(text) {
    this.interrupt()
    const item = { type: 'message', role: 'user', content: [{ type: 'input_text', text }] }
    this.send({ type: 'conversation.item.create', item })
    this.respond()
  }

  /** @param {object} [response] */
  respond(response) {
    this.#playback?.asked()
    this.send({ type: 'response.create', response })
  }

  interrupt() {
    // Sent even if none is known to be active, since one may be on its way.
    this.send({ type: 'response.cancel', event_id: this.#cancelId })
    if (this.#webRtc) this.send({ type: 'output_audio_buffer.clear' })
    this.#playback?.stop()
  }

  /** @param {Int16Array} audio */
  appendAudio(audio) {
    this.#playback?.audioSent((1000 * audio.byteLength) / 2 / RATE)
    this.send({ type: 'input_audio_buffer.append', audio })
  }

  commit() {
    this.send({ type: 'input_audio_buffer.commit' })
  }

  /** @param {Uint8Array} image @param {number} [timestampMs] */
  appendFrame(image, timestampMs) {
    this.send({ type: 'input_video_buffer.append', image, timestamp_ms: timestampMs })
  }

  /** @param {string | null} query @param {Api.Watch} [options] */
  watch(query, options) {
    this.update({ watch: query === null ? null : { ...options, query: query || null } })
  }

  /** @type {Api.Call['addTool']} */
  addTool(run, options = {}) {
    this.#tools.add(run, options)
  }

  /** @param {Api.MicrophoneOptions} options */
  async startMicrophone(options = {}) {
    // What is said while the models load would be answered long after.
    const send = (/** @type {Int16Array} */ pcm) => {
      if (this.state !== 'connecting' && !this.#webRtc) this.appendAudio(pcm)
    }
    const stopped = (/** @type {Api.Microphone} */ microphone) => {
      if (this.#microphone !== microphone) return
      this.#microphone = undefined
      this.#webRtc?.useMicrophone(undefined)
    }
    const muteChanged = (/** @type {Api.Microphone} */ microphone) => {
      if (this.#microphone === microphone) this.#webRtc?.mute(microphone.muted)
    }
    const microphone = await this.#device('microphone', () =>
      openMicrophone(this.#audio(), options, send, stopped, muteChanged),
    )
    // A change of device must not undo a mute, even one that came while the device was opening.
    microphone.muted = options.muted ?? this.#microphone?.muted ?? false
    this.#microphone?.stop()
    this.#microphone = microphone
    this.#webRtc?.useMicrophone(microphone.stream)
    muteChanged(microphone)
    return microphone
  }

  /** @param {Api.CameraOptions} options */
  async startCamera(options = {}) {
    this.#camera?.stop() // first, since many phones cannot open two
    const isBehind = () => this.#connection.isBehind
    // Or the model would take the last frame for what is still in view.
    const stopped = () => this.state === 'closed' || this.send({ type: 'input_video_buffer.clear' })
    const camera = await this.#device(options.source === 'screen' ? 'screen' : 'camera', () =>
      openCamera(options, isBehind, (jpeg) => this.appendFrame(jpeg), stopped),
    )
    this.#camera?.stop()
    this.#camera = camera
    return camera
  }

  /** @param {string} prompt @param {Api.VideoOptions} options */
  startVideo(prompt, options = {}) {
    return this.#videos.start(this, prompt, options)
  }

  /** @param {string} prompt @param {number} [transitionChunks] */
  steer(prompt, transitionChunks) {
    const event_id = newId()
    this.send({ type: 'output_video.steer', prompt, transition_chunks: transitionChunks, event_id })
    return event_id
  }

  stopVideo() {
    this.send({ type: 'output_video.stop' })
  }

  close() {
    this.#connection.close()
  }

  #isClosed() {
    return this.state === 'closed'
  }

  /**
   * The call may close while the user is being asked for the device.
   * @template {{ stop(): void }} Device @param {string} name @param {() => Promise<Device>} open
   */
  async #device(name, open) {
    if (this.#isClosed()) throw this.#closing
    const device = await open().catch((error) => {
      throw this.#isClosed() ? this.#closing : namingDevice(name, error)
    })
    if (!this.#isClosed()) return device
    device.stop()
    throw this.#closing
  }

  /** @param {string} type @param {() => void} listener */
  #untilClosed(type, listener) {
    addEventListener(type, listener)
    this.#cleanUps.push(() => removeEventListener(type, listener))
  }

  #audio() {
    if (this.#context) return this.#context
    const context = new AudioContext()
    // One that was made before the user touched the page starts suspended.
    for (const type of ['click', 'keydown']) this.#untilClosed(type, () => context.resume())
    this.#cleanUps.push(() => context.close())
    this.#context = context
    return context
  }

  /** @param {Api.AnyEvent} event */
  #see(event) {
    // There was nothing left to cancel, but a whole reply may have arrived since it was sent.
    if (event.type === 'error' && event.error.event_id === this.#cancelId) {
      return this.#playback?.stop()
    }
    if (event.type === 'session.created' || event.type === 'session.updated') {
      this.settings = event.session
    } else if (event.type === 'state' && event.state === 'closed') {
      this.#closing = event.error ?? this.#closing
      for (const device of [this.#microphone, this.#camera, this.speaker]) device?.stop()
      for (const cleanUp of this.#cleanUps) cleanUp()
    }
    this.#playback?.see(event)
    if (this.speaker instanceof RemoteSpeaker) this.speaker.see(event)
    this.#videos.see(event)
    if (!this.#tools.see(event)) this.#emit(event)
    if (event.type === 'response.done') this.#alert(event.response)
    if (event.type === 'conversation.item.truncated' && this.#webRtc) {
      this.#emit({ type: 'interrupted', item_id: event.item_id, heard_ms: event.audio_end_ms })
    }
  }

  /** @param {Api.Response} response */
  #alert({ metadata, status, output: [item] }) {
    if (metadata?.antiphon_watch !== 'gate' || status === 'cancelled') return
    if (item?.type !== 'message') return
    const text = item.content.map((part) => part.text ?? part.transcript).join('')
    this.#emit({
      type: 'alert',
      text,
      score: +metadata.score,
      timestamp_ms: +metadata.timestamp_ms,
      request_id: metadata.request_id,
    })
  }

  /** @param {Api.AnyEvent} event */
  #emit(event) {
    const isUnheard = event.type === 'error' && ![...this.#listeners.values()].includes('error')
    if (isUnheard) console.error(`Antiphon: ${event.error.message}`)
    for (const listener of [...this.#listeners.keys()]) {
      try {
        listener(event)
      } catch (error) {
        // It is reported as uncaught, and the other listeners still hear of the event.
        queueMicrotask(() => {
          throw error
        })
      }
    }
  }
}
