import { fromPcm, levelOf, RATE, Resampler } from './pcm.js'

const LEAD_SECONDS = 0.02 // a piece that reached the audio thread late would overlap the next
const FADE_SECONDS = 0.005
const KEPT_REPLIES = 16

/** @typedef {{ start: number, end: number }} Span On the context's clock. */
/** @typedef {{ spans: Span[], growing: boolean, stopped: boolean }} Reply */

/** Plays replies end to end, to the sample, and knows how far it has got. */
export class Speaker {
  /** @type {Map<string, Reply>} */ #replies = new Map()
  /** @type {Set<AudioBufferSourceNode>} */ #sources = new Set()
  #nextFrame = 0
  #context
  #resampler
  #fader

  /** @param {AudioContext} context */
  constructor(context) {
    this.#context = context
    this.output = new AnalyserNode(context, { fftSize: 1024 })
    this.output.connect(context.destination)
    this.#resampler = new Resampler(RATE, context.sampleRate)
    this.#fader = this.#newFader()
  }

  get playing() {
    return this.#sources.size > 0
  }

  get level() {
    const samples = new Float32Array(this.output.fftSize)
    this.output.getFloatTimeDomainData(samples)
    return levelOf(samples)
  }

  /** @param {string} itemId */
  heardMs(itemId) {
    const now = this.#context.currentTime
    const spans = this.#replies.get(itemId)?.spans ?? []
    const heard = spans.map(({ start, end }) => Math.max(0, Math.min(now, end) - start))
    return Math.round(1000 * heard.reduce((sum, each) => sum + each, 0))
  }

  /** @param {string} itemId */
  begin(itemId) {
    this.#replies.set(itemId, { spans: [], growing: true, stopped: false })
    for (const id of [...this.#replies.keys()].slice(0, -KEPT_REPLIES)) this.#replies.delete(id)
  }

  /**
   * Returns the milliseconds until the piece is heard.
   * @param {string} itemId @param {Uint8Array} pcm
   */
  play(itemId, pcm) {
    const context = this.#context
    const reply = this.#replies.get(itemId)
    if (!reply || reply.stopped) return 0
    const samples = this.#resampler.convert(fromPcm(pcm))
    if (!samples.length) return 0
    const { sampleRate, currentTime } = context
    const buffer = new AudioBuffer({ length: samples.length, sampleRate })
    buffer.copyToChannel(samples, 0)
    const source = new AudioBufferSourceNode(context, { buffer })
    if (this.#nextFrame <= currentTime * sampleRate) {
      const lead = Math.max(LEAD_SECONDS, context.baseLatency)
      this.#nextFrame = Math.ceil((currentTime + lead) * sampleRate)
    }
    const start = this.#nextFrame / sampleRate
    this.#nextFrame += samples.length
    source.connect(this.#fader)
    source.onended = () => this.#sources.delete(source)
    source.start(start)
    this.#sources.add(source)
    reply.spans.push({ start, end: this.#nextFrame / sampleRate })
    return 1000 * (start - currentTime + (context.outputLatency ?? 0))
  }

  /** @param {string} itemId */
  end(itemId) {
    const reply = this.#replies.get(itemId)
    if (reply) reply.growing = false
  }

  /** Returns the ids of the replies that it has cut short. */
  stop() {
    const now = this.#context.currentTime
    const fader = this.#fader
    fader.gain.setValueAtTime(1, now).linearRampToValueAtTime(0, now + FADE_SECONDS)
    for (const source of this.#sources) source.stop(now + FADE_SECONDS)
    setTimeout(() => fader.disconnect(), 100)
    this.#sources.clear()
    this.#fader = this.#newFader()
    this.#nextFrame = 0
    const cut = [...this.#replies].filter(
      ([, { spans, growing, stopped }]) => !stopped && (growing || (spans.at(-1)?.end ?? 0) > now),
    )
    for (const [, reply] of cut) {
      reply.stopped = true
      for (const span of reply.spans) span.end = Math.min(span.end, now)
    }
    return cut.map(([id]) => id)
  }

  #newFader() {
    const fader = new GainNode(this.#context)
    fader.connect(this.output)
    return fader
  }
}
