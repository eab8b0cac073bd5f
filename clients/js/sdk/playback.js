/** @import { AnyEvent, Call } from '../types/index.js' */
/** @import { Speaker } from './speaker.js' */
import { RATE } from './pcm.js'

const KEPT_MARKS = 4000

/** Gives a call's replies to the speaker, stops them when the user speaks, and times each wait. */
export class Playback {
  /** @type {[ms: number, sentAt: number][]} */ #marks = []
  /** @type {number | undefined} */ #askedAt
  #responseId = ''
  #sentMs = 0
  #speaker
  #call
  #emit

  /** @param {Speaker} speaker @param {Call} call @param {(event: AnyEvent) => void} emit */
  constructor(speaker, call, emit) {
    this.#speaker = speaker
    this.#call = call
    this.#emit = emit
  }

  /** @param {number} ms */
  audioSent(ms) {
    this.#sentMs += ms
    if (this.#marks.push([this.#sentMs, performance.now()]) > KEPT_MARKS) this.#marks.shift()
  }

  asked() {
    this.#askedAt = performance.now()
  }

  stop() {
    for (const item_id of this.#speaker.stop()) {
      const heard_ms = this.#speaker.heardMs(item_id)
      this.#call.send({ type: 'conversation.item.truncate', item_id, audio_end_ms: heard_ms })
      this.#emit({ type: 'interrupted', item_id, heard_ms })
    }
  }

  /** @param {AnyEvent} event */
  see(event) {
    const detection = this.#call.settings.audio?.input?.turn_detection
    switch (event.type) {
      case 'restored':
        // The server's audio clock begins again, and it has no item of a lost reply to truncate.
        this.#marks = []
        this.#sentMs = (1000 * event.resent_bytes) / 2 / RATE
        if (event.lost_response_ids.includes(this.#responseId)) this.#speaker.stop()
        break
      case 'response.created':
        // One that is out of band has no item to truncate, and is left to the program.
        if (event.response.conversation_id) this.#responseId = event.response.id
        if (event.response.metadata?.antiphon_watch) this.#askedAt = undefined
        break
      case 'response.content_part.added':
        if (event.response_id === this.#responseId && event.part.type === 'audio') {
          this.#speaker.begin(event.item_id)
        }
        break
      case 'response.output_audio.delta': {
        const delay = this.#speaker.play(event.item_id, event.delta)
        if (!delay || this.#askedAt === undefined) break
        const ms = Math.round(performance.now() + delay - this.#askedAt)
        this.#askedAt = undefined
        this.#emit({ type: 'wait', response_id: event.response_id, ms })
        break
      }
      case 'response.done':
        if (event.response.id === this.#responseId && event.response.status === 'cancelled') {
          this.stop()
        }
        for (const item of event.response.output) this.#speaker.end(item.id)
        break
      case 'input_audio_buffer.speech_started':
        if (detection?.interrupt_response) this.stop()
        break
      case 'input_audio_buffer.speech_stopped': {
        // With semantic turns the silence varies, so where the speech ended is not known.
        const ms = event.audio_end_ms - (detection?.silence_duration_ms ?? Number.NaN)
        const mark = this.#marks.find(([end]) => end >= ms)
        this.#askedAt = mark && mark[1] - (mark[0] - ms)
      }
    }
  }
}
