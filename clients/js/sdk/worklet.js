// Runs on the audio thread, and hands the microphone's sound on in pieces of about 20 ms.

const PIECE = 128 * Math.ceil((sampleRate * 0.016) / 128)

class Capture extends AudioWorkletProcessor {
  piece = new Float32Array(PIECE)
  filled = 0
  running = true

  constructor() {
    super()
    this.port.onmessage = () => {
      this.running = false
    }
  }

  /** @param {Float32Array[][]} inputs */
  process([[block]]) {
    for (const sample of block ?? []) {
      this.piece[this.filled++] = sample
      if (this.filled === PIECE) {
        this.port.postMessage(this.piece)
        this.filled = 0
      }
    }
    return this.running
  }
}

registerProcessor('antiphon-capture', Capture)
