/** @import { Microphone, MicrophoneOptions } from '../types/index.js' */
import { mediaDevices } from './errors.js'
import { levelOf, RATE, Resampler, toPcm } from './pcm.js'

/**
 * @param {AudioContext} context @param {MicrophoneOptions} options
 * @param {(pcm: Int16Array) => void} send
 * @param {(microphone: Microphone) => void} stopped Is called by `stop()`, but not when the device goes.
 * @param {(microphone: Microphone) => void} muteChanged
 * @returns {Promise<Microphone>}
 */
export async function openMicrophone(context, options, send, stopped, muteChanged) {
  const { deviceId, muted = false, workletUrl = new URL('./worklet.js', import.meta.url) } = options
  const audio = { deviceId, echoCancellation: true, noiseSuppression: true, channelCount: 1 }
  const stream = options.stream ?? (await mediaDevices().getUserMedia({ audio }))
  const release = () => {
    for (const track of options.stream ? [] : stream.getTracks()) track.stop()
  }
  try {
    await context.audioWorklet.addModule(workletUrl)
    const source = context.createMediaStreamSource(stream)
    const capture = new AudioWorkletNode(context, 'antiphon-capture', {
      channelCount: 1,
      channelCountMode: 'explicit',
    })
    const resampler = new Resampler(context.sampleRate, RATE)
    const end = () => {
      capture.port.onmessage = null
      capture.port.postMessage('stop')
      source.disconnect()
      capture.disconnect()
      microphone.level = 0
      release()
    }
    let isMuted = muted
    const microphone = {
      get muted() {
        return isMuted
      },
      set muted(value) {
        isMuted = value
        muteChanged(microphone)
      },
      stream,
      level: 0,
      stop() {
        end()
        stopped(microphone)
      },
    }
    capture.port.onmessage = ({ data }) => {
      const samples = resampler.convert(data)
      microphone.level = microphone.muted ? 0 : levelOf(samples)
      if (!microphone.muted) send(toPcm(samples))
    }
    stream.getAudioTracks()[0]?.addEventListener('ended', end)
    source.connect(capture).connect(context.destination) // silent, but Safari runs no dead end
    context.resume().catch(() => {})
    return microphone
  } catch (error) {
    release()
    throw error
  }
}
