/** @import { ConnectOptions } from '../types/index.js' */
import { AntiphonError } from './errors.js'

const GATHERING_MS = 3000
const LONGEST_MESSAGE = 262_144

/** Opens a call's peer connections, one after another, and keeps its tracks joined to them. */
export class WebRtc {
  /** @type {RTCRtpSender | undefined} */ #sender
  /** @type {MediaStreamTrack | null} */ #track = null
  #iceServers
  #play

  /** @param {ConnectOptions} options @param {(stream: MediaStream) => void} play */
  constructor({ iceServers = [] }, play) {
    this.#iceServers = iceServers
    this.#play = play
  }

  /** Sends a copy of the stream's track, so that muting leaves the page's own alone. */
  useMicrophone(/** @type {MediaStream | undefined} */ stream) {
    this.#track?.stop()
    this.#track = stream?.getAudioTracks()[0]?.clone() ?? null
    this.#sender?.replaceTrack(this.#track).catch(() => {}) // it rejects once it is closed
  }

  /** @param {boolean} muted */
  mute(muted) {
    if (this.#track) this.#track.enabled = !muted
  }

  /** @param {URL} url @param {string | undefined} secret @param {Record<string, object>} fields */
  open(url, secret, fields) {
    if (!globalThis.RTCPeerConnection) throw new Error('There is no WebRTC here.')
    const peer = new RTCPeerConnection({ iceServers: this.#iceServers, bundlePolicy: 'max-bundle' })
    this.#sender = peer.addTransceiver(this.#track ?? 'audio').sender
    peer.ontrack = ({ track }) => this.#play(new MediaStream([track]))
    return new PeerSocket(peer, url, secret, fields)
  }
}

/** A data channel with the face of a WebSocket. A refusal comes as an error event and a close. */
class PeerSocket {
  /** @type {(() => void) | null} */ onopen = null
  /** @type {((event: { data: string }) => void) | null} */ onmessage = null
  /** @type {((event: { code: number }) => void) | null} */ onclose = null
  #peer
  #channel

  /**
   * @param {RTCPeerConnection} peer @param {URL} url
   * @param {string | undefined} secret @param {Record<string, object>} fields
   */
  constructor(peer, url, secret, fields) {
    this.#peer = peer
    this.#channel = peer.createDataChannel('oai-events')
    this.#channel.onopen = () => this.onopen?.()
    this.#channel.onmessage = (event) => this.onmessage?.(event)
    this.#channel.onclose = () => this.onclose?.({ code: 1006 })
    peer.onconnectionstatechange = () => {
      if (peer.connectionState === 'failed') this.onclose?.({ code: 1006 })
    }
    this.#negotiate(url, secret, fields).catch(() => this.onclose?.({ code: 1006 }))
  }

  /** It is never 0, since a peer connection may be closed while it opens. */
  get readyState() {
    return this.#channel.readyState === 'open' ? 1 : 3
  }

  get bufferedAmount() {
    return this.#channel.bufferedAmount
  }

  /** @param {string} data */
  send(data) {
    try {
      this.#channel.send(data)
    } catch {
      this.#channel.close() // its queue is full; what it lacks is sent again on the next
    }
  }

  close() {
    const peer = this.#peer
    if (this.readyState !== 1) return peer.close()
    // The channel goes first, so that its last events are sent.
    this.#channel.onclose = () => peer.close()
    this.#channel.close()
    setTimeout(() => peer.close(), 1000)
  }

  /** @param {URL} url @param {string | undefined} secret @param {Record<string, object>} fields */
  async #negotiate(url, secret, fields) {
    const peer = this.#peer
    await peer.setLocalDescription()
    if (peer.getConfiguration().iceServers?.length) await gathered(peer)
    const body = new FormData()
    body.set('sdp', peer.localDescription?.sdp ?? '')
    for (const [name, value] of Object.entries(fields)) body.set(name, JSON.stringify(value))
    const headers = new Headers(secret ? { Authorization: `Bearer ${secret}` } : {})
    const response = await fetch(url, { method: 'POST', headers, body })
    if (response.ok)
      return peer.setRemoteDescription({ type: 'answer', sdp: await response.text() })
    const { error } = await response.json()
    this.onmessage?.({ data: JSON.stringify({ type: 'error', error }) })
    this.onclose?.({ code: response.status >= 500 || response.status === 429 ? 1013 : 1008 })
  }
}

/** There is no route for later candidates, so the offer waits for them. */
function gathered(/** @type {RTCPeerConnection} */ peer) {
  return new Promise((resolve) => {
    peer.onicecandidate = ({ candidate }) => candidate || resolve(undefined)
    setTimeout(resolve, GATHERING_MS)
  })
}

/** Returns an event as a data channel takes it. @param {Record<string, unknown>} event */
export function asText(event) {
  const text = JSON.stringify(event, (_, value) =>
    ArrayBuffer.isView(value) ? base64(value) : value,
  )
  if (new Blob([text]).size <= LONGEST_MESSAGE) return text
  const message = `A data channel takes events of up to ${LONGEST_MESSAGE} bytes.`
  throw new AntiphonError('payload_too_large', message)
}

/** @param {ArrayBufferView} view */
function base64({ buffer, byteOffset, byteLength }) {
  const bytes = new Uint8Array(buffer, byteOffset, byteLength)
  return btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(''))
}
