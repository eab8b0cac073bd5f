/** @import { Call, Camera, CameraOptions } from '../types/index.js' */
import { byId, input, press } from './dom.js'
import { notify, whyNoDevice } from './notices.js'

/**
 * The choice of what Antiphon sees. Returns a function that makes sure that it sees something.
 * @param {Call} call
 */
export function showCamera(call) {
  const preview = byId('preview', HTMLVideoElement)
  const file = input('file')
  /** @type {Camera | undefined} */ let camera
  let chosen = ''

  /** @param {string} name */
  function mark(name) {
    chosen = name
    preview.hidden = !name
    for (const each of ['camera', 'screen', 'file']) press(byId(`use-${each}`), each === name)
  }

  function stop() {
    if (!chosen) return
    camera?.stop()
    URL.revokeObjectURL(preview.src)
    preview.removeAttribute('src')
    preview.load()
    mark('')
  }

  /** @param {string} name @param {CameraOptions['source']} source */
  async function use(name, source) {
    stop()
    try {
      camera = await call.startCamera({ source, preview })
      mark(name)
      const stream = /** @type {MediaStream | null} */ (preview.srcObject)
      stream?.getVideoTracks()[0].addEventListener('ended', stop)
    } catch (error) {
      notify(whyNoDevice(name, /** @type {Error} */ (error)))
    }
  }

  const useCamera = () => use('camera', 'environment')
  byId('use-camera').onclick = () => (chosen === 'camera' ? stop() : useCamera())
  byId('use-screen').onclick = () => (chosen === 'screen' ? stop() : use('screen', 'screen'))
  byId('use-screen').hidden = !navigator.mediaDevices?.getDisplayMedia
  byId('use-file').onclick = () => (chosen === 'file' ? stop() : file.click())
  file.onchange = async () => {
    const [clip] = file.files ?? []
    if (!clip) return
    file.value = ''
    await use('file', preview)
    preview.src = URL.createObjectURL(clip)
    await preview.play().catch(() => {})
    if (chosen !== 'file' || preview.videoWidth) return
    stop()
    notify(`This browser cannot show ${clip.name}. Try an MP4 or WebM video.`)
  }
  call.on('state', ({ state }) => state === 'closed' && stop())
  return () => chosen || useCamera()
}
