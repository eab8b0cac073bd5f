/** @import { AnyEvent } from '../types/index.js' */
import { levelOf } from './pcm.js'

const KEPT_REPLIES = 16

/** Plays a WebRTC call's track. The server paces and cuts the replies, and its events say how. */
export class RemoteSpeaker {
  /** @type {Map<string, { itemId: string, began?: number, heardMs?: number }>} */
  #replies = new Map()
  /** @type {MediaStreamAudioSourceNode | undefined} */ #source
  // Chromium gives Web Audio no sound from a remote track unless an element has it too.
  #element = Object.assign(new Audio(), { muted: true, autoplay: true })
  #context

  /** @param {AudioContext} context */
  constructor(context) {
    this.#context = context
    this.output = new AnalyserNode(context, { fftSize: 1024 })
    this.output.connect(context.destination)
  }

  get playing() {
    return [...this.#replies.values()].some(({ began, heardMs }) => began && heardMs === undefined)
  }

  get level() {
    const samples = new Float32Array(this.output.fftSize)
    this.output.getFloatTimeDomainData(samples)
    return levelOf(samples)
  }

  /** @param {string} itemId */
  heardMs(itemId) {
    const reply = [...this.#replies.values()].find((each) => each.itemId === itemId)
    return reply?.heardMs ?? (reply?.began ? Math.round(performance.now() - reply.began) : 0)
  }

  /** @param {MediaStream} stream */
  play(stream) {
    this.stop()
    this.#element.srcObject = stream
    this.#source = this.#context.createMediaStreamSource(stream)
    this.#source.connect(this.output)
  }

  stop() {
    this.#source?.disconnect()
    this.#element.srcObject = null
    for (const reply of this.#replies.values()) {
      if (reply.began) reply.heardMs = this.heardMs(reply.itemId)
    }
  }

  /** @param {AnyEvent} event */
  see(event) {
    if (event.type === 'response.content_part.added') {
      this.#replies.set(event.response_id, { itemId: event.item_id })
      for (const id of [...this.#replies.keys()].slice(0, -KEPT_REPLIES)) this.#replies.delete(id)
    } else if (event.type === 'conversation.item.truncated') {
      const reply = [...this.#replies.values()].find((each) => each.itemId === event.item_id)
      if (reply) reply.heardMs = event.audio_end_ms
    } else if ('response_id' in event && event.type.startsWith('output_audio_buffer.')) {
      const reply = this.#replies.get(event.response_id)
      if (reply && event.type === 'output_audio_buffer.started') reply.began = performance.now()
      else if (reply) reply.heardMs = this.heardMs(reply.itemId)
    }
  }
}
