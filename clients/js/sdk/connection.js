/** @import { AnyEvent, ClientEvent, ConnectOptions, State } from '../types/index.js' */
import { AntiphonError } from './errors.js'
import { newId, pack, SUBPROTOCOL, unpack } from './frames.js'
import { realtimeUrl, whyRefused } from './http.js'

const HEARTBEAT_MS = 2000
const DEAD_BEATS = 5 // counted, not timed, since a hidden tab's timers are slowed
const RESUME_MS = 30_000
const BEHIND_BYTES = 32_768
const KEPT_BYTES = 64 << 20
const MEANT_CLOSES = [1000, 1008, 1009, 1012, 1013] // not 1011, which a missed ping gives too

/** Events in both directions, none lost or repeated when a socket drops and is replaced. */
export class Connection {
  /** @type {State} */ state = 'connecting'
  /** @type {WebSocket | undefined} */ #socket
  /** @type {string | undefined} */ #secret
  /** @type {{ session_id: string, resume_token: string } | undefined} */ #ticket
  /** @type {AntiphonError | undefined} */ #lastError
  /** @type {(string | Uint8Array<ArrayBuffer>)[]} */ #kept = []
  #keptBytes = 0
  #forgotten = 0 // events sent before those kept
  #lastSeen = 0
  #silentBeats = 0
  #flowing = false
  #openingId = newId()
  #resume = { id: '', until: 0, delay: 0 }
  #heartbeat = setInterval(() => this.#beat(), HEARTBEAT_MS)
  #url
  #WebSocket
  #emit

  /** @param {ConnectOptions} options @param {(event: AnyEvent) => void} emit */
  constructor({ url = '/', secret, settings, WebSocket = globalThis.WebSocket }, emit) {
    this.#url = url
    this.#WebSocket = /** @type {typeof globalThis.WebSocket} */ (WebSocket)
    this.#emit = emit
    const session = { ...settings, resumable: true }
    this.send({ type: 'session.update', session, event_id: this.#openingId })
    Promise.resolve()
      .then(async () => {
        if (!WebSocket) throw new Error('There is no WebSocket here; pass one to connect().')
        if (this.state === 'closed') return
        this.#secret = checked(typeof secret === 'function' ? await secret() : secret)
        this.#open()
      })
      .catch((error) => {
        const isOurs = error instanceof AntiphonError
        this.#end(isOurs ? error : new AntiphonError('unreachable', error.message))
      })
  }

  get isBehind() {
    return this.state !== 'open' || (this.#socket?.bufferedAmount ?? 0) > BEHIND_BYTES
  }

  /** @param {ClientEvent} event */
  send(event) {
    if (this.state === 'closed') return
    const data = pack(event)
    this.#kept.push(data)
    this.#keptBytes += data.length
    if (this.#flowing) this.#write(data)
    while (this.#flowing && this.#keptBytes > KEPT_BYTES) this.#forget(this.#forgotten + 1)
  }

  close() {
    this.#write(pack({ type: 'session.close' })) // or the server would keep it for a while
    this.#end()
  }

  #open() {
    if (this.state === 'closed') return
    const url = realtimeUrl(this.#url, 'ws')
    if (this.#ticket) {
      url.searchParams.set('resume', '1')
      url.searchParams.set('session_id', this.#ticket.session_id) // for a proxy to route by
    }
    const key = this.#secret ? [`openai-insecure-api-key.${this.#secret}`] : []
    const socket = new this.#WebSocket(url, [SUBPROTOCOL, ...key])
    let opened = false
    this.#socket = socket
    this.#silentBeats = 0
    socket.binaryType = 'arraybuffer'
    socket.onopen = () => {
      opened = true
      if (!this.#ticket) return this.#flow()
      const place = { event_id: this.#resume.id, last_received_server_event_seq: this.#lastSeen }
      this.#write(pack({ type: 'session.resume', ...this.#ticket, ...place }))
    }
    socket.onmessage = ({ data }) => this.#receive(data)
    socket.onclose = ({ code }) => this.#dropped(code, opened)
    socket.onerror = () => opened || this.#dropped(0, false) // Node's may never close
  }

  /** @param {string | ArrayBuffer} data */
  #receive(data) {
    const event = unpack(data)
    this.#silentBeats = 0
    this.#lastSeen = event.server_event_seq ?? this.#lastSeen
    this.#lastError = event.type === 'error' ? lastWords(event.error) : undefined
    if (event.resume_token) {
      this.#ticket = { session_id: event.session.id, resume_token: event.resume_token }
    }
    if (event.type === 'session.heartbeat_ack') return this.#forget(event.client_event_count)
    if (event.type === 'session.resumed') return this.#resumed(event.client_event_count)
    if (event.error?.event_id === this.#openingId) return this.#end(this.#lastError)
    if (this.state !== 'reconnecting') this.#emit(event)
    if (event.type === 'session.updated' && event.resume_token) this.#enter('open')
  }

  /** @param {number} received */
  #resumed(received) {
    if (received < this.#forgotten) return this.#lose()
    this.#forget(received)
    this.#flow()
    this.#enter('open')
  }

  #flow() {
    this.#flowing = true
    for (const data of this.#kept) this.#write(data)
  }

  /** @param {string | Uint8Array<ArrayBuffer>} data */
  #write(data) {
    if (this.#socket?.readyState === 1) this.#socket.send(data)
  }

  /** @param {number} count */
  #forget(count) {
    for (const data of this.#kept.splice(0, count - this.#forgotten)) {
      this.#keptBytes -= data.length
      this.#forgotten++
    }
  }

  #beat() {
    if (++this.#silentBeats > DEAD_BEATS && this.#socket) return this.#dropped(0, this.#flowing)
    if (!this.#flowing) return
    this.#write(pack({ type: 'session.event_ack', server_event_seq: this.#lastSeen }))
    this.#write(pack({ type: 'session.heartbeat' }))
  }

  /** @param {number} code @param {boolean} opened */
  async #dropped(code, opened) {
    this.#release()
    if (!this.#ticket && !opened) return this.#end(await whyRefused(this.#url, this.#secret))
    if (this.state === 'reconnecting' && code === 1008) {
      const message = 'The link was lost for too long, and the conversation has ended.'
      return this.#lose(new AntiphonError(this.#lastError?.code ?? 'disconnected', message))
    }
    if (!this.#ticket || MEANT_CLOSES.includes(code)) return this.#lose(this.#lastError)
    if (this.state === 'open') {
      this.#resume = { id: newId(), until: Date.now() + RESUME_MS, delay: 25 }
      this.#enter('reconnecting')
    }
    if (Date.now() > this.#resume.until) return this.#lose()
    this.#resume.delay = Math.min(2 * this.#resume.delay, 2000)
    setTimeout(() => this.#open(), this.#resume.delay)
  }

  #release() {
    const socket = this.#socket
    this.#socket = undefined
    this.#flowing = false
    if (!socket) return
    socket.onmessage = socket.onclose = null
    socket.onerror = () => {}
    // Closing one that is still opening would log an error.
    if (socket.readyState === 0) socket.onopen = () => socket.close()
    else socket.close()
  }

  #lose(error = new AntiphonError('disconnected', 'The link to the server was lost.')) {
    this.#end(error)
  }

  /** @param {AntiphonError} [error] */
  #end(error) {
    clearInterval(this.#heartbeat)
    this.#release()
    this.#kept = []
    this.#enter('closed', error)
  }

  /** @param {State} state @param {AntiphonError} [error] */
  #enter(state, error) {
    if (this.state === 'closed') return
    this.state = state
    this.#emit({ type: 'state', state, error })
  }
}

/** A browser's own refusal of a bad one would print it. @param {string | undefined} secret */
function checked(secret) {
  if (/^[\w!#$%&'*+.^`|~-]*$/.test(secret?.trim() ?? '')) return secret?.trim()
  throw new AntiphonError('invalid_api_key', 'The secret has a character that no secret can have.')
}

/** @param {{ code: string, message: string }} error */
const lastWords = ({ code, message }) => new AntiphonError(code, message)
