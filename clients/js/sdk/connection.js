/** @import { AnyEvent, ClientEvent, ConnectOptions, Response, State } from '../types/index.js' */
/** @import { WebRtc } from './webrtc.js' */
import { AntiphonError } from './errors.js'
import { newId, pack, SUBPROTOCOL, unpack } from './frames.js'
import { realtimeUrl, whyRefused } from './http.js'
import { asText } from './webrtc.js'

const HEARTBEAT_MS = 2000
const DEAD_BEATS = 5 // counted, not timed, since a hidden tab's timers are slowed
const RESUME_MS = 30_000
const BEHIND_BYTES = 32_768
const KEPT_BYTES = 64 << 20
const MEANT_CLOSES = [1000, 1008, 1009, 1012, 1013] // not 1011, which a missed ping gives too

const RESTARTING = 1012
const BUSY = 1013
const FAREWELLS = ['session.closed', 'session.replaced']
const LOST = { type: 'server_error', code: 'server_error', message: 'The server was restarted.' }

/**
 * Events in both directions, none lost or repeated when a socket drops and is replaced.
 * If the gateway itself is lost, the session goes on from its last snapshot.
 */
export class Connection {
  /** @type {State} */ state = 'connecting'
  /** @type {WebSocket | undefined} */ #socket
  /** @type {string | undefined} */ #secret
  /** @type {{ session_id: string, resume_token: string } | undefined} */ #ticket
  /** @type {AntiphonError | undefined} */ #lastError
  /** @type {(string | Uint8Array<ArrayBuffer>)[]} */ #kept = []
  /** @type {Map<string, Response>} */ #responses = new Map() // that are under way
  /** @type {AntiphonError | undefined} */ #errorAtDrop
  #snapshot = ''
  #snapshotParts = ''
  #keptBytes = 0
  #forgotten = 0 // events sent before those kept
  #lastSeen = 0
  #silentBeats = 0
  #flowing = false
  #wasClosed = false
  #openingId = newId()
  #resume = { id: '', until: 0, delay: 0 }
  #heartbeat = setInterval(() => this.#beat(), HEARTBEAT_MS)
  #url
  #WebSocket
  #emit
  #webRtc
  #settings

  /**
   * @param {ConnectOptions} options @param {(event: AnyEvent) => void} emit
   * @param {WebRtc} [webRtc] In the place of WebSockets.
   */
  constructor({ url = '/', secret, settings, WebSocket = globalThis.WebSocket }, emit, webRtc) {
    this.#webRtc = webRtc
    this.#settings = settings ?? {}
    this.#url = url
    this.#WebSocket = /** @type {typeof globalThis.WebSocket} */ (WebSocket)
    this.#emit = emit
    const session = { ...(webRtc ? {} : settings), resumable: true } // or they go with the offer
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
    const data = this.#webRtc ? asText(event) : pack(event)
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
    const resume = this.#ticket && {
      type: 'session.resume',
      ...this.#ticket,
      event_id: this.#resume.id,
      last_received_server_event_seq: this.#lastSeen,
      snapshot: this.#snapshot || undefined,
      client_event_count: this.#forgotten,
    }
    const socket = this.#newSocket(resume)
    let opened = false
    this.#socket = socket
    this.#silentBeats = 0
    socket.binaryType = 'arraybuffer'
    socket.onopen = () => {
      opened = true
      if (!resume) this.#flow(0)
      else if (!this.#webRtc) this.#write(pack(resume))
    }
    socket.onmessage = ({ data }) => this.#receive(data)
    socket.onclose = ({ code }) => this.#dropped(code, opened)
    socket.onerror = () => opened || this.#dropped(0, false) // Node's may never close
  }

  /** @param {{ session_id: string } | undefined} resume */
  #newSocket(resume) {
    const url = this.#webRtc
      ? realtimeUrl(this.#url, 'http', '/calls')
      : realtimeUrl(this.#url, 'ws')
    url.searchParams.set(resume ? 'resume' : 'snapshots', '1')
    if (resume) url.searchParams.set('session_id', resume.session_id) // for a proxy to route by
    if (this.#webRtc) {
      const socket = this.#webRtc.open(
        url,
        this.#secret,
        resume ? { resume } : { session: this.#settings },
      )
      return /** @type {WebSocket} */ (/** @type {unknown} */ (socket))
    }
    const key = this.#secret ? [`openai-insecure-api-key.${this.#secret}`] : []
    return new this.#WebSocket(url, [SUBPROTOCOL, ...key])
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
    if (event.type === 'session.resumed') return this.#resumed(event)
    if (event.type === 'session.snapshot') return this.#keepSnapshot(event)
    if (event.type === 'response.created') this.#responses.set(event.response.id, event.response)
    if (event.type === 'response.done') this.#responses.delete(event.response.id)
    if (FAREWELLS.includes(event.type)) this.#ticket = undefined
    if (event.type === 'session.closed') this.#wasClosed = true
    if (event.error?.event_id === this.#openingId) return this.#end(this.#lastError)
    if (this.#flowing) this.#emit(event)
    if (event.type === 'session.updated' && event.resume_token) this.#enter('open')
  }

  /** @param {{ data: string, more: boolean, secret: string | null }} event */
  #keepSnapshot({ data, more, secret }) {
    this.#snapshotParts += data
    if (more) return
    this.#snapshot = this.#snapshotParts
    this.#snapshotParts = ''
    this.#secret = secret ?? this.#secret
    // The server runs no tool until it knows that the snapshot is here.
    this.#write(pack({ type: 'session.event_ack', server_event_seq: this.#lastSeen }))
  }

  /** @param {{ client_event_count: number, restored?: boolean }} event */
  #resumed({ client_event_count: received, restored }) {
    if (received < this.#forgotten) return this.#lose()
    const again = this.#flow(received)
    this.#enter('open')
    if (!restored) return
    this.#snapshotParts = ''
    const lost = [...this.#responses.values()]
    const sounds = again.map((data) => (typeof data === 'string' ? {} : unpack(data.buffer)))
    const resent_bytes = sounds.reduce((sum, { audio }) => sum + (audio?.length ?? 0), 0)
    this.#responses.clear()
    this.#emit({ type: 'restored', lost_response_ids: lost.map(({ id }) => id), resent_bytes })
    for (const response of lost) {
      const failed = { status: /** @type {const} */ ('failed'), status_details: { error: LOST } }
      this.#emit({ type: 'response.done', response: { ...response, ...failed } })
    }
  }

  /** Sends what the server lacks, and returns that. @param {number} received */
  #flow(received) {
    const unsent = this.#kept.slice(received - this.#forgotten)
    this.#flowing = true
    for (const data of unsent) this.#write(data)
    return unsent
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
    if (this.#wasClosed) return this.#end() // by the agent or the back end, which is no fault
    if (!this.#ticket && !opened) {
      const link = this.#webRtc ? 'WebRTC connection' : 'WebSocket'
      return this.#end(this.#lastError ?? (await whyRefused(this.#url, this.#secret, link)))
    }
    if (this.state === 'reconnecting' && code === 1008) {
      // A data channel has no close code, so the server's last words may be the only sign.
      if (this.#webRtc && this.#errorAtDrop) return this.#lose(this.#errorAtDrop)
      const message = 'The link was lost for too long, and the conversation has ended.'
      return this.#lose(new AntiphonError(this.#lastError?.code ?? 'disconnected', message))
    }
    const mayPass = code === RESTARTING || (code === BUSY && this.state === 'reconnecting')
    const isMeant = MEANT_CLOSES.includes(code) && !(mayPass && this.#snapshot)
    if (!this.#ticket || isMeant) return this.#lose(this.#lastError)
    if (this.state === 'open') {
      this.#errorAtDrop = this.#lastError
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
