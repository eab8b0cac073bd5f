/** @import { Camera, CameraOptions } from '../types/index.js' */
import { AntiphonError, mediaDevices } from './errors.js'

/**
 * @param {CameraOptions} options @param {() => boolean} isBehind
 * @param {(jpeg: Uint8Array) => void} send @param {() => unknown} stopped
 * @returns {Promise<Camera>}
 */
export async function openCamera(options, isBehind, send, stopped) {
  const { source = 'user', fps = 1, longestSide = 640, preview } = options
  if (!(fps > 0 && fps <= 60))
    throw new AntiphonError('invalid_value', 'fps: Expected above 0, up to 60.')
  const given = typeof source === 'string' ? await openDevice(source) : source
  const stream = given instanceof MediaStream ? given : undefined
  const video = given instanceof MediaStream ? (preview ?? document.createElement('video')) : given
  if (stream) {
    Object.assign(video, { srcObject: stream, muted: true, playsInline: true })
    video.play().catch(() => {}) // it rejects if it is stopped at once
  }
  const canvas = document.createElement('canvas')
  let encoding = false
  let running = true

  function capture() {
    if (video.readyState < video.HAVE_CURRENT_DATA || !video.videoWidth) return
    if (encoding || isBehind()) {
      camera.skipped++
      return
    }
    const scale = Math.min(1, longestSide / Math.max(video.videoWidth, video.videoHeight))
    canvas.width = Math.ceil(video.videoWidth * scale)
    canvas.height = Math.ceil(video.videoHeight * scale)
    canvas.getContext('2d')?.drawImage(video, 0, 0, canvas.width, canvas.height)
    canvas.toBlob(deliver, 'image/jpeg', 0.8)
    encoding = true
  }

  /** @param {Blob | null} jpeg */
  async function deliver(jpeg) {
    const bytes = await jpeg?.arrayBuffer()
    encoding = false
    if (bytes && running) for (const take of [send, options.onFrame]) take?.(new Uint8Array(bytes))
  }

  const timer = setInterval(capture, 1000 / fps)
  const camera = {
    skipped: 0,
    stop() {
      if (running) stopped()
      running = false
      clearInterval(timer)
      video.removeEventListener('loadeddata', capture)
      if (stream && video.srcObject === stream) video.srcObject = null
      if (typeof source === 'string') for (const track of stream?.getTracks() ?? []) track.stop()
    },
  }
  video.addEventListener('loadeddata', capture)
  stream?.getVideoTracks()[0]?.addEventListener('ended', camera.stop)
  return camera
}

/** @param {string} name */
function openDevice(name) {
  const devices = mediaDevices()
  if (name === 'screen') return devices.getDisplayMedia({ video: true })
  return devices.getUserMedia({ video: { facingMode: name } })
}
