/** @import { Call, Events } from '../types/index.js' */
import { connect, createSecret } from '../sdk/index.js'
import { showCamera } from './camera.js'
import { byId, input, onSubmit, press } from './dom.js'
import { showExport } from './export.js'
import { showLog } from './log.js'
import { notify, setStatus, whyNoDevice } from './notices.js'
import { chosen, chosenSettings, loadChoices, setUpSettings, showSettings } from './settings.js'
import { stored } from './storage.js'
import { setUpTranscript, showTranscript } from './transcript.js'
import { showVideo } from './video.js'
import { showVoice } from './voice.js'
import { showWaits } from './waits.js'
import { showWatch } from './watch.js'

/** @typedef {{ ready: boolean, needs_key: boolean, talks: boolean, watches: boolean, films: boolean }} Server */

const LOCKED_OUT = ['watch-form', 'video-form']
const url = new URL('.', location.href)
const start = byId('start', HTMLButtonElement)
const key = input('key')
const keptKey = stored('sessionStorage', 'key', '')
const theme = stored('localStorage', 'theme', '')
/** @type {Server | undefined} */ let server
/** @type {Call | undefined} */ let call

async function checkServer() {
  if (call) return
  server = await fetch('studio/state').then(
    (response) => (response.ok ? response.json() : undefined),
    () => undefined,
  )
  if (call) return
  start.disabled = !server?.ready
  byId('key-field').hidden = !server?.needs_key
  setStatus(server?.ready ? 'Ready' : server ? 'Loading models' : 'No server', !!server?.ready)
  byId('hint').textContent = hint()
  if (!server?.ready) return
  byId('watch').hidden = view('sight').hidden = !server.watches
  byId('video').hidden = !server.films
  for (const id of ['conversation', 'settings', 'timing', 'export']) byId(id).hidden = !server.talks
  byId('views').hidden = !server.talks
  if (!server.talks) byId('studio').dataset.view = 'more'
  else if (key.value || !server.needs_key) loadChoices(key.value.trim())
}

function hint() {
  if (!server) return 'The server does not answer. Is it running?'
  if (!server.ready) return 'The models are still loading. The first start downloads them too.'
  if (isSecureContext) return 'Press Start, and your browser will ask for the microphone.'
  return whyNoDevice('microphone', Object.assign(new Error(), { code: 'insecure_origin' }))
}

/** Returns the call, which is opened if there is none. With `goesOn`, it is told what was said. */
function begin(goesOn = false) {
  if (call || !server?.ready) return call
  const { needs_key, talks, watches, films } = server
  const apiKey = key.value.trim()
  if (/[^ -~]/.test(apiKey) || (needs_key && !apiKey)) {
    notify('link', apiKey ? 'That key has a character that no key can have.' : 'Enter the API key.')
    key.focus()
    return undefined
  }
  const settings = talks ? chosenSettings() : {}
  if (talks) loadChoices(apiKey)
  // A secret for an agent is locked, and can neither set a watch nor draw.
  for (const id of LOCKED_OUT) byId(id).hidden = needs_key && !!settings.prompt
  // Only a key may pick an agent, so that goes into the secret.
  const minted = {
    url,
    apiKey,
    settings: settings.prompt ? { prompt: settings.prompt } : undefined,
  }
  const secret = needs_key ? () => createSecret(minted) : undefined
  call = connect({ url, secret, settings, transport: chosen.transport })
  for (const cause of /** @type {const} */ (['link', 'server', 'camera'])) notify(cause)
  setStatus('Connecting', false)
  showLive(true)
  call.on('state', changed)
  call.on('error', ({ error }) => notify('server', error.message))
  call.on('input_audio_buffer.speech_stopped', () => notify('server'))
  showLog(call)
  if (talks) {
    for (const show of [showSettings, showVoice, showWaits]) show(call)
    showTranscript(call, goesOn)
  }
  if (watches) showWatch(call, showCamera(call))
  if (films) showVideo(call, talks)
  // On a phone, focus would bring the keyboard up over the page.
  if (matchMedia('(pointer: fine)').matches) byId(talks ? 'message' : 'prompt').focus()
  return call
}

/** @param {boolean} isLive */
function showLive(isLive) {
  start.hidden = byId('hint').hidden = isLive
  byId('end').hidden = !isLive
  byId('key-field').hidden ||= isLive
  document.body.classList.toggle('in-call', isLive)
  for (const each of document.querySelectorAll('.live')) each.toggleAttribute('disabled', !isLive)
}

/** @param {Events['state']} event */
function changed({ state, error }) {
  if (state === 'open') {
    setStatus('Live', true)
    notify('link')
    keptKey.write(key.value)
  } else if (state === 'reconnecting') {
    setStatus('Reconnecting', false)
    notify('link', 'The link has dropped. Reconnecting; the conversation is kept.')
  } else {
    call = undefined
    showLive(false)
    for (const id of LOCKED_OUT) byId(id).hidden = false
    const wrongKey = error?.code === 'invalid_api_key'
    for (const cause of /** @type {const} */ (['microphone', 'server', 'camera'])) notify(cause)
    notify('link', wrongKey ? 'That is not this server’s API key.' : error?.message)
    checkServer().then(() => wrongKey && key.focus())
  }
}

/** The link that `--lan` prints has the key after its #, which no server or proxy is sent. */
function takeKey() {
  const linked = new URLSearchParams(location.hash.slice(1)).get('key')
  if (linked) {
    keptKey.write(linked)
    history.replaceState(null, '', location.pathname)
  }
  key.value = linked ?? keptKey.read()
}

/** @param {string} name */
function view(name) {
  return /** @type {HTMLElement} */ (byId('views').querySelector(`[value="${name}"]`))
}

/** A narrow window shows one group of panels at a time. @param {string} name */
function showView(name) {
  byId('studio').dataset.view = name
  for (const each of byId('views').querySelectorAll('button')) press(each, each.value === name)
}

/** @param {string} name */
function setTheme(name) {
  if (name) document.documentElement.dataset.theme = name
  theme.write(name)
}

start.onclick = () => begin() && showView(server?.talks ? 'talk' : 'more')
onSubmit('key-field', begin)
byId('end').onclick = () => call?.close()
byId('theme').onclick = () => {
  const usual = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light'
  setTheme((document.documentElement.dataset.theme ?? usual) === 'dark' ? 'light' : 'dark')
}
for (const each of byId('views').querySelectorAll('button'))
  each.onclick = () => showView(each.value)
// The second click of a double click would undo the first.
addEventListener(
  'click',
  (event) => {
    if (event.detail < 2 || !(event.target instanceof HTMLButtonElement)) return
    event.preventDefault()
    event.stopPropagation()
  },
  true,
)
addEventListener('keydown', ({ key, ctrlKey, metaKey, target }) => {
  const isInField = target instanceof Element && target.closest('input, textarea, select')
  if (/^\S$/u.test(key) && !(ctrlKey || metaKey || isInField)) input('message').focus()
})
addEventListener('hashchange', takeKey)
takeKey()
setTheme(theme.read())
showLive(false)
setUpSettings(() => {
  const hadPicture = byId('watch').querySelector('[aria-pressed="true"]')
  call?.close()
  begin(true)
  if (hadPicture) notify('camera', 'That began a new call, so the picture and its watches are off.')
})
setUpTranscript(begin)
showExport(url)
setInterval(checkServer, 2000)
checkServer()
