/** @import { AnyEvent, Call, VideoOptions } from '../types/index.js' */
import { newId } from './frames.js'
import { Screen } from './screen.js'

/** Gives each video's chunks to its element. One may be started while the last is stopping. */
export class Videos {
  /** @type {{ id: string, element?: HTMLVideoElement, screen?: Screen }[]} */ #started = []

  /** @param {Call} call @param {string} prompt @param {VideoOptions} options */
  start(call, prompt, { element, ...fields }) {
    const id = newId()
    this.#started.push({ id, element })
    const realtime = element ? true : undefined
    call.send({ realtime, ...fields, type: 'output_video.start', prompt, event_id: id })
    return id
  }

  /** @param {AnyEvent} event */
  see(event) {
    const [video] = this.#started
    if (event.type === 'output_video.chunk' && video?.element) {
      video.screen ??= new Screen(video.element)
      video.screen.add(event.video)
    } else if (event.type === 'output_video.done') {
      this.#started.shift()?.screen?.end()
    } else if (event.type === 'error') {
      this.#started = this.#started.filter(({ id }) => id !== event.error.event_id)
    }
  }
}
