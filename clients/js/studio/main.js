/** @import { Call, Events } from '../types/index.js' */
import { connect, createSecret } from '../sdk/index.js'
import { showCamera } from './camera.js'
import { byId, input, onSubmit } from './dom.js'
import { showLog } from './log.js'
import { notify, setStatus, whyNoDevice } from './notices.js'
import { chosenSettings, listVoices, showSettings } from './settings.js'
import { showTranscript } from './transcript.js'
import { showVideo } from './video.js'
import { showVoice } from './voice.js'
import { showWaits } from './waits.js'
import { showWatch } from './watch.js'

/** @typedef {{ ready: boolean, needs_key: boolean, talks: boolean, watches: boolean, films: boolean }} Server */

const url = new URL('.', location.href)
const start = byId('start', HTMLButtonElement)
const key = input('key')
const blankStudio = byId('studio').cloneNode(true)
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
  key.required = !!server?.needs_key
  setStatus(server?.ready ? 'Ready' : server ? 'Loading models' : 'No server', !!server?.ready)
  byId('hint').textContent = hint()
}

function hint() {
  if (!server) return 'The server does not answer. Is it running?'
  if (!server.ready) return 'The models are still loading. The first start downloads them too.'
  if (!server.talks) return 'This server only draws.'
  if (isSecureContext) return 'Your browser will ask for the microphone.'
  return whyNoDevice('microphone', Object.assign(new Error(), { code: 'insecure_origin' }))
}

function begin() {
  if (!server || call) return
  const { needs_key, talks, watches, films } = server
  const apiKey = key.value.trim()
  if (/[^ -~]/.test(apiKey)) return notify('That key has a character that no key can have.')
  const secret = needs_key ? () => createSecret({ url, apiKey }) : undefined
  const opened = connect({ url, secret, settings: talks ? chosenSettings() : undefined })
  call = opened
  start.disabled = true
  notify('')
  setStatus('Connecting', false)
  opened.on('state', changed)
  opened.on('error', ({ error }) => notify(error.message))
  opened.ready.then(
    () => {
      // Every call starts with clean panels, but for the settings.
      const settings = byId('settings')
      byId('studio').replaceWith(blankStudio.cloneNode(true))
      byId('settings').replaceWith(settings)
      byId('welcome').hidden = true
      byId('studio').hidden = byId('end').hidden = false
      showLog(opened)
      if (talks) {
        for (const show of [showTranscript, showVoice, showWaits]) show(opened)
        showSettings(opened, restart)
        listVoices(apiKey)
      } else byId('conversation').remove()
      if (watches) showWatch(opened, showCamera(opened))
      if (films) showVideo(opened, talks)
      byId('watch').hidden = !watches
      byId('video').hidden = !films
      byId('timing').hidden = settings.hidden = !talks
      byId(talks ? 'transcript' : 'prompt').focus({ preventScroll: true })
    },
    () => {}, // `changed` has said why
  )
}

function restart() {
  call?.close()
  begin()
}

/** @param {Events['state']} event */
function changed({ state, error }) {
  if (state === 'open') {
    setStatus('Live', true)
    notify('')
  } else if (state === 'reconnecting') {
    setStatus('Reconnecting', false)
    notify('The link has dropped. Reconnecting; the conversation is kept.')
  } else {
    call = undefined
    byId('welcome').hidden = false
    byId('studio').hidden = byId('end').hidden = true
    start.disabled = false
    const wrongKey = error?.code === 'invalid_api_key'
    notify(wrongKey ? 'That is not this server’s API key.' : (error?.message ?? ''))
    byId(wrongKey ? 'key' : 'start').focus()
    checkServer()
  }
}

/** The link that `--lan` prints has the key after its #, which no server or proxy is sent. */
function takeKey() {
  const linked = new URLSearchParams(location.hash.slice(1)).get('key')
  if (linked) {
    sessionStorage.setItem('key', linked)
    history.replaceState(null, '', location.pathname)
  }
  key.value = sessionStorage.getItem('key') ?? ''
}

/** @param {string | null} theme */
function setTheme(theme) {
  if (!theme) return
  document.documentElement.dataset.theme = theme
  sessionStorage.setItem('theme', theme)
}

onSubmit('welcome', begin)
byId('end').onclick = () => call?.close()
byId('dismiss').onclick = () => notify('')
byId('theme').onclick = () => {
  const usual = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light'
  setTheme((document.documentElement.dataset.theme ?? usual) === 'dark' ? 'light' : 'dark')
}
addEventListener('hashchange', takeKey)
setInterval(checkServer, 2000)
checkServer()
takeKey()
setTheme(sessionStorage.getItem('theme'))
