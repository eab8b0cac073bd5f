/** @import { Call, Item } from '../types/index.js' */
/** @import { Turn } from './turns.js' */
import { newId } from '../sdk/frames.js'
import { frameAt } from './camera.js'
import { byId, input, make, onSubmit } from './dom.js'
import { notify } from './notices.js'
import { applySettings } from './settings.js'
import { copy, save, stored } from './storage.js'
import { add, asText, draw, lastCall, markUnsent, remove, turnOf, turns } from './turns.js'

/** @type {() => Call | undefined} */ let openCall

/** @param {string} text */
const setActivity = (text) => byId('activity').replaceChildren(text)

/** @param {string} id @param {string} role @param {string} text */
function messageItem(id, role, text) {
  const type = role === 'user' ? 'input_text' : 'output_text'
  return { id, type: 'message', role, content: [{ type, text }] }
}

/** @param {string} text */
function send(text) {
  const call = openCall()
  const turn = add({ id: newId(), role: 'user', text, delivery: 'sending' })
  byId('scroller').scrollTop = 0
  if (!call) return markUnsent(turn, send)
  notify('server')
  applySettings()
  call.interrupt()
  const item = messageItem(turn.id, 'user', text)
  call.send({ type: 'conversation.item.create', item, event_id: turn.id })
  call.respond()
}

/** @param {() => Call | undefined} open */
export function setUpTranscript(open) {
  const [message, draft] = [input('message'), stored('sessionStorage', 'draft', '')]
  openCall = open
  message.value = draft.read()
  addEventListener('pagehide', () => draft.write(message.value))
  for (const turn of turns) turn.delivery ? markUnsent(turn, send) : draw(turn)
  onSubmit('composer', () => {
    if (message.value.trim()) send(message.value)
    message.value = ''
  })
  byId('copy').onclick = () => copy(byId('copy'), asText())
  byId('save').onclick = () => save('transcript.txt', asText())
  byId('clear').onclick = () => {
    if (confirm('Clear the transcript?')) for (const turn of [...turns]) remove(turn)
  }
}

/** @param {Call} call @param {boolean} goesOn */
export function showTranscript(call, goesOn) {
  /** @type {Record<string, string> | null} */ let about = null // the latest response's metadata
  /** @type {Set<HTMLElement>} */ const unanswered = new Set()

  /** @param {Omit<Turn, 'time'>} turn */
  function show(turn) {
    const known = turnOf(turn.id)
    if (known) return draw(Object.assign(known, { delivery: undefined }))
    return draw(add(turn))
  }

  /** @param {{ item_id: string, delta: string }} event */
  function showWords({ item_id, delta }) {
    const turn = turnOf(item_id)
    if (turn) draw(Object.assign(turn, { text: turn.text + delta }))
  }

  /** @param {Item & { type: 'function_call' }} item */
  function askForOutput({ id, call_id, name, arguments: text }) {
    const turn = add({ id, role: 'tool', name, text })
    const box = Object.assign(make('input', ''), { ariaLabel: `Output of ${name}`, required: true })
    const form = make('form', 'row', box, make('button', '', 'Answer'))
    box.placeholder = 'What the tool returns'
    form.onsubmit = (event) => {
      event.preventDefault()
      const item = { type: 'function_call_output', call_id, output: box.value }
      call.send({ type: 'conversation.item.create', item })
      draw(Object.assign(turn, { output: box.value }))
      form.remove()
      unanswered.delete(form)
      if (!unanswered.size) call.respond()
    }
    unanswered.add(form)
    draw(turn).append(form)
  }

  if (turns.at(-1)?.role === 'call') remove(turns.at(-1))
  if (!goesOn && turns.length) add({ id: newId(), role: 'call', text: '' })
  for (const { id, role, text, delivery } of goesOn ? lastCall() : []) {
    if (!text || delivery || role === 'tool') continue
    call.send({ type: 'conversation.item.create', item: messageItem(id, role, text) })
  }

  call.on('input_audio_buffer.speech_started', ({ item_id }) => {
    applySettings()
    show({ id: item_id, role: 'user', text: '' })
    setActivity('Listening…')
  })
  call.on('input_audio_buffer.speech_stopped', () => setActivity('Thinking…'))
  call.on('conversation.item.added', ({ item }) => {
    if (item.type !== 'message' || item.role === 'system') return
    const isAlert = item.role === 'assistant' && about?.antiphon_watch === 'gate'
    const element = show({ id: item.id, role: item.role, text: wordsOf(item), isAlert })
    const src = isAlert && frameAt(Number(about?.timestamp_ms))
    if (src) element.append(Object.assign(make('img', ''), { src, alt: 'What the camera saw' }))
  })
  call.on('conversation.item.input_audio_transcription.delta', showWords)
  call.on('conversation.item.input_audio_transcription.completed', ({ item_id, transcript }) => {
    const turn = turnOf(item_id)
    if (turn && transcript) return draw(Object.assign(turn, { text: transcript }))
    setActivity('')
    return remove(turn)
  })
  call.on('conversation.item.input_audio_transcription.failed', ({ item_id, error }) => {
    remove(turnOf(item_id))
    notify('server', error.message)
  })
  call.on('response.created', ({ response }) => {
    about = response.metadata
    setActivity('Thinking…')
  })
  call.on('response.output_audio_transcript.delta', (event) => {
    showWords(event)
    setActivity('')
  })
  call.on('response.output_text.delta', showWords)
  call.on('response.done', ({ response }) => {
    if (byId('activity').textContent === 'Thinking…') setActivity('')
    if (response.status_details?.error) notify('server', response.status_details.error.message)
    for (const item of response.output) {
      if (item.type === 'function_call' && item.name !== 'end_call') askForOutput(item)
      else if (item.type === 'message' && !turnOf(item.id)?.text) remove(turnOf(item.id))
    }
  })
  call.on('conversation.item.done', ({ item }) => {
    if (item.type !== 'mcp_call') return
    const output = item.output ?? item.error?.message
    show({ id: item.id, role: 'tool', name: item.name, text: item.arguments, output })
  })

  // The server knows which words the sound that was played had reached.
  call.on('interrupted', ({ item_id }) =>
    call.send({ type: 'conversation.item.retrieve', item_id }),
  )
  call.on('conversation.item.retrieved', ({ item }) => {
    const [turn, text] = [turnOf(item.id), wordsOf(item)]
    if (!turn) return
    const unheard = (turn.text + (turn.unheard ?? '')).slice(text.length)
    draw(Object.assign(turn, { text, unheard }))
  })

  call.on('error', ({ error }) => {
    const turn = turnOf(error.event_id ?? '')
    if (turn?.delivery === 'sending') markUnsent(turn, send)
  })
  call.on('state', ({ state }) => {
    if (state !== 'closed') return
    setActivity('')
    for (const form of unanswered) form.remove()
    for (const turn of [...turns]) {
      if (turn.delivery === 'sending') markUnsent(turn, send)
      else if (!(turn.text || turn.unheard) && turn.role !== 'call') remove(turn)
    }
  })
}

/** @param {Item} item */
function wordsOf(item) {
  const parts = item.type === 'message' ? item.content : []
  return parts.map((part) => part.text ?? part.transcript ?? '').join('')
}
