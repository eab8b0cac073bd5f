/** @import { Call, Camera } from '../types/index.js' */
import { mediaDevices } from '../sdk/errors.js'
import { byId, input, make, press } from './dom.js'
import { notify, whyNoDevice } from './notices.js'

const KEPT_FRAMES = 90
/** @type {[ms: number, jpeg: Uint8Array<ArrayBuffer>][]} */ let frames = []

/** Returns the address of the frame that was sent nearest to this time. @param {number} ms */
export function frameAt(ms) {
  const [nearest] = frames.toSorted(([one], [other]) => Math.abs(one - ms) - Math.abs(other - ms))
  return nearest && URL.createObjectURL(new Blob([nearest[1]], { type: 'image/jpeg' }))
}

/**
 * The choice of what Antiphon sees. A source is given up only once the next is known to work.
 * @param {Call} call
 */
export function showCamera(call) {
  const preview = byId('preview', HTMLVideoElement)
  const file = input('file')
  /** @type {Camera | undefined} */ let camera
  /** @type {MediaStream | undefined} */ let stream
  /** @type {number | undefined} */ let firstAt // the server counts time from the first frame too
  const sight = { source: '', onChange: () => {}, need: () => sight.source || useCamera() }
  frames = []

  /** @param {string} name */
  function mark(name) {
    sight.source = name
    preview.hidden = !name
    for (const each of ['camera', 'screen', 'file']) press(byId(`use-${each}`), each === name)
    sight.onChange()
  }

  function release() {
    camera?.stop()
    for (const track of stream?.getTracks() ?? []) track.stop()
    URL.revokeObjectURL(preview.src)
    preview.removeAttribute('src')
    preview.onerror = null
    preview.load()
  }

  function stop(why = '') {
    release()
    mark('')
    notify('camera', why)
  }

  /** @param {Uint8Array<ArrayBuffer>} jpeg */
  function onFrame(jpeg) {
    firstAt ??= performance.now()
    frames = [...frames.slice(1 - KEPT_FRAMES), [performance.now() - firstAt, jpeg]]
  }

  /** @param {string} name @param {() => Promise<MediaStream | File>} open */
  async function use(name, open) {
    try {
      const source = await open()
      release()
      stream = source instanceof MediaStream ? source : undefined
      camera = await call.startCamera({ source: stream ?? preview, preview, onFrame })
      stream?.getVideoTracks()[0].addEventListener('ended', () => stop(`The ${name} has stopped.`))
      if (source instanceof File) {
        preview.onerror = () => stop(`${source.name} is damaged from here on, so it has stopped.`)
        preview.src = URL.createObjectURL(source)
        preview.play().catch(() => {})
      }
      notify('camera')
      mark(name)
    } catch (thrown) {
      const error = /** @type {Error} */ (thrown)
      const isCancelled = name === 'screen' && error.name === 'NotAllowedError'
      if (call.state === 'closed') release()
      else if (!isCancelled)
        notify('camera', name === 'file' ? error.message : whyNoDevice(name, error))
    }
  }

  const useCamera = () =>
    use('camera', () => mediaDevices().getUserMedia({ video: { facingMode: 'environment' } }))
  const useScreen = () => use('screen', () => mediaDevices().getDisplayMedia({ video: true }))
  byId('use-camera').onclick = () => (sight.source === 'camera' ? stop() : useCamera())
  byId('use-screen').onclick = () => (sight.source === 'screen' ? stop() : useScreen())
  byId('use-screen').hidden = !navigator.mediaDevices?.getDisplayMedia
  byId('use-file').onclick = () => (sight.source === 'file' ? stop() : file.click())
  file.onchange = () => {
    const [clip] = file.files ?? []
    file.value = ''
    if (clip) use('file', () => playable(clip))
  }
  call.on('state', ({ state }) => state === 'closed' && stop())
  return sight
}

/** @param {File} clip */
async function playable(clip) {
  const video = Object.assign(make('video', ''), { muted: true, src: URL.createObjectURL(clip) })
  await new Promise((resolve) =>
    Object.assign(video, { onloadeddata: resolve, onerror: resolve }).load(),
  )
  URL.revokeObjectURL(video.src)
  if (video.videoWidth && !video.error) return clip
  throw new Error(`This browser cannot show ${clip.name}. Try an MP4 or WebM video.`)
}
