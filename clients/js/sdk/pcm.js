export const RATE = 24_000

const LOBES = 12
const PHASES = 512 // table entries for each lobe

/** A Hann-windowed sinc, from its middle outwards. */
const KERNEL = /* @__PURE__ */ Float32Array.from({ length: LOBES * PHASES + 2 }, (_, at) => {
  const x = (Math.PI * at) / PHASES
  return at ? (Math.sin(x) / x) * Math.cos(x / LOBES / 2) ** 2 : 1
})

/** Keeps its place between pieces, so that their edges do not click. */
export class Resampler {
  #step
  #scale
  #reach
  #held
  #position

  /** @param {number} from @param {number} to */
  constructor(from, to) {
    this.#step = from / to
    this.#scale = 0.92 * Math.min(1, to / from)
    this.#reach = this.#position = Math.ceil(LOBES / this.#scale)
    this.#held = new Float32Array(this.#reach)
  }

  /** @param {Float32Array} piece */
  convert(piece) {
    const input = new Float32Array(this.#held.length + piece.length)
    input.set(this.#held)
    input.set(piece, this.#held.length)
    const count = Math.ceil((input.length - this.#reach - this.#position) / this.#step)
    const output = new Float32Array(Math.max(0, count))
    const span = LOBES / this.#scale
    for (let index = 0; index < output.length; index++, this.#position += this.#step) {
      let sum = 0
      for (let at = Math.ceil(this.#position - span); at < this.#position + span; at++) {
        sum += input[at] * KERNEL[Math.round(Math.abs(at - this.#position) * this.#scale * PHASES)]
      }
      output[index] = sum * this.#scale
    }
    const used = Math.floor(this.#position) - this.#reach
    this.#held = input.slice(used)
    this.#position -= used
    return output
  }
}

/** @param {Float32Array} samples */
export const toPcm = (samples) =>
  Int16Array.from(samples, (each) => Math.round(Math.max(-1, Math.min(1, each)) * 32_767))

/** @param {Uint8Array} bytes */
export function fromPcm(bytes) {
  const pcm = new Int16Array(bytes.buffer, bytes.byteOffset, bytes.length / 2)
  const samples = new Float32Array(pcm.length)
  for (let at = 0; at < pcm.length; at++) samples[at] = pcm[at] / 32_768
  return samples
}

/**
 * From 0 at -60 dB to 1 at full scale.
 * @param {Float32Array} samples
 */
export function levelOf(samples) {
  const power = samples.reduce((sum, each) => sum + each * each, 0) / samples.length
  return Math.max(0, Math.min(1, 1 + Math.log10(power) / 6))
}
