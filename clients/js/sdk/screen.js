const KEPT_SECONDS = 20 // on either side of what is showing

/** Plays one fragmented MP4 as it comes, through Media Source Extensions. */
export class Screen {
  /** @type {SourceBuffer | undefined} */ #buffer
  #element
  #source = new (globalThis.MediaSource ?? globalThis.ManagedMediaSource)()
  #queue

  /** @param {HTMLVideoElement} element */
  constructor(element) {
    const src = URL.createObjectURL(this.#source)
    // An iPhone opens the source only if it need not be able to cast it.
    const settings = { disableRemotePlayback: true, muted: true, playsInline: true }
    this.#element = Object.assign(element, settings, { srcObject: null, src })
    this.#queue = when(this.#source, 'sourceopen').then(() => URL.revokeObjectURL(src))
    element.play().catch(() => {})
  }

  /** @param {Uint8Array<ArrayBuffer>} bytes */
  add(bytes) {
    this.#then(async () => {
      this.#buffer ??= this.#source.addSourceBuffer(`video/mp4; codecs="${codecOf(bytes)}"`)
      const [buffer, element] = [this.#buffer, this.#element]
      buffer.appendBuffer(bytes)
      await when(buffer, 'updateend')
      if (this.#source.readyState !== 'open' || !buffer.buffered.length) return
      const [start, end] = [buffer.buffered.start(0), buffer.buffered.end(0)]
      if (end - element.currentTime > KEPT_SECONDS) element.currentTime = end - 1
      if (element.currentTime - start > 2 * KEPT_SECONDS) {
        buffer.remove(0, element.currentTime - KEPT_SECONDS)
        await when(buffer, 'updateend')
      }
    })
  }

  end() {
    this.#then(() => this.#buffer && this.#source.endOfStream())
  }

  /** @param {() => unknown} step */
  #then(step) {
    this.#queue = this.#queue.then(async () => {
      // The page may have given the element something else to play.
      if (this.#source.readyState === 'open') await step()
    })
  }
}

/** @param {EventTarget} target @param {string} type */
const when = (target, type) =>
  new Promise((resolve) => target.addEventListener(type, resolve, { once: true }))

/**
 * The profile and level follow the name of the `avcC` box, and its version.
 * @param {Uint8Array} header
 */
function codecOf(header) {
  const at = String.fromCharCode(...header.subarray(0, 2048)).indexOf('avcC') + 5
  const digits = [...header.subarray(at, at + 3)].map((byte) => byte.toString(16).padStart(2, '0'))
  return `avc1.${digits.join('')}`
}
