import assert from 'node:assert/strict'
import test from 'node:test'
import { fromPcm, Resampler, toPcm } from '../sdk/pcm.js'

const tone = (hertz, rate, length) =>
  Float32Array.from({ length }, (_, at) => 0.5 * Math.sin((2 * Math.PI * hertz * at) / rate))

function inPieces(resampler, samples) {
  const output = []
  for (let at = 0, size = 1; at < samples.length; at += size, size = (size * 7 + 3) % 997) {
    output.push(...resampler.convert(samples.subarray(at, at + size)))
  }
  return output
}

for (const rate of [8000, 16_000, 44_100, 48_000, 96_000]) {
  for (const [from, to] of [
    [rate, 24_000],
    [24_000, rate],
  ]) {
    test(`a tone at ${from} Hz is the same tone at ${to} Hz, however it is cut up`, () => {
      const output = inPieces(new Resampler(from, to), tone(1000, from, from))
      const errors = tone(1000, to, output.length).map((each, at) => Math.abs(each - output[at]))
      assert.ok(output.length > 0.995 * to && output.length <= to)
      assert.ok(errors.subarray(200).every((error) => error < 0.003))
    })
  }
}

test('sound too high for the new rate is not folded down into it', () => {
  const output = new Resampler(48_000, 24_000).convert(tone(15_000, 48_000, 9600))
  assert.ok(Math.max(...output.subarray(100).map(Math.abs)) < 0.002)
})

test('samples are clipped, not wrapped round', () => {
  const pcm = toPcm(Float32Array.of(2, -2, 0.5))
  assert.deepEqual([...pcm], [32_767, -32_767, 16_384])
  assert.equal(fromPcm(new Uint8Array(pcm.buffer))[2], 0.5)
})
