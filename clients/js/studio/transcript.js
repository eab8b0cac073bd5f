/** @import { Call, Item } from '../types/index.js' */
import { byId, follow, input, make, onSubmit } from './dom.js'
import { notify } from './notices.js'

const MOST_TURNS = 500

/** @param {Call} call */
export function showTranscript(call) {
  const transcript = byId('transcript')
  /** @param {string} id */
  const turnOf = (id) => transcript.querySelector(`[data-id="${CSS.escape(id)}"]`)
  let isAlert = false

  /** @param {string} id @param {string} role @param {string} text */
  function add(id, role, text) {
    if (turnOf(id)) return
    const alert = role === 'assistant' && isAlert
    const name = role === 'user' ? 'You' : alert ? 'Antiphon · watch alert' : 'Antiphon'
    const turn = make('div', `turn ${role}`, make('small', '', name), make('p', ''))
    turn.classList.toggle('alert', alert)
    turn.dataset.id = id
    if (text) turn.lastElementChild?.append(text)
    transcript.append(turn)
    follow(transcript, MOST_TURNS)
  }

  /** @param {{ item_id: string, delta: string }} event */
  function showWords({ item_id, delta }) {
    turnOf(item_id)?.lastElementChild?.append(delta)
    follow(transcript, MOST_TURNS)
  }

  call.on('input_audio_buffer.speech_started', ({ item_id }) => add(item_id, 'user', ''))
  call.on('conversation.item.added', ({ item }) => {
    if (item.type === 'message') add(item.id, item.role, wordsOf(item))
  })
  call.on('conversation.item.input_audio_transcription.delta', showWords)
  call.on(
    'conversation.item.input_audio_transcription.completed',
    ({ item_id, transcript: words }) => {
      const turn = turnOf(item_id)
      if (words) turn?.lastElementChild?.replaceChildren(words)
      else turn?.remove()
      follow(transcript, MOST_TURNS)
    },
  )
  call.on('conversation.item.input_audio_transcription.failed', ({ item_id, error }) => {
    turnOf(item_id)?.remove()
    notify(error.message)
  })
  call.on('response.created', ({ response }) => {
    isAlert = response.metadata?.antiphon_watch === 'gate'
  })
  call.on('response.output_audio_transcript.delta', showWords)
  call.on('response.done', ({ response }) => {
    if (response.status_details?.error) notify(response.status_details.error.message)
  })

  // The server knows which words the sound that was played had reached.
  call.on('interrupted', ({ item_id }) =>
    call.send({ type: 'conversation.item.retrieve', item_id }),
  )
  call.on('conversation.item.retrieved', ({ item }) => {
    const [name, words] = turnOf(item.id)?.children ?? []
    if (!words) return
    const heard = wordsOf(item)
    const unheard = words.textContent.slice(heard.length).trimStart()
    const before = words.textContent.slice(0, words.textContent.length - unheard.length)
    words.replaceChildren(before, make('del', '', unheard))
    name.append(' · interrupted')
  })

  onSubmit('composer', () => {
    const message = input('message')
    if (message.value.trim()) call.say(message.value)
    message.value = ''
  })
}

/** @param {Item} item */
function wordsOf(item) {
  const parts = item.type === 'message' ? item.content : []
  return parts.map((part) => part.text ?? part.transcript ?? '').join('')
}
