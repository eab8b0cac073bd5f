// A binary frame is four bytes of length, an event with its media field empty, and that media.

export const SUBPROTOCOL = 'antiphon.binary.v1'
const MEDIA_FIELDS = ['audio', 'image', 'video', 'delta']

/** @param {Record<string, unknown>} event */
export function pack(event) {
  const field = MEDIA_FIELDS.find((name) => ArrayBuffer.isView(event[name]))
  if (!field) return JSON.stringify(event)
  const media = /** @type {ArrayBufferView} */ (event[field])
  const head = new TextEncoder().encode(JSON.stringify({ ...event, [field]: '' }))
  const frame = new Uint8Array(4 + head.length + media.byteLength)
  new DataView(frame.buffer).setUint32(0, head.length)
  frame.set(head, 4)
  frame.set(new Uint8Array(media.buffer, media.byteOffset, media.byteLength), 4 + head.length)
  return frame
}

/** @param {string | ArrayBuffer} data */
export function unpack(data) {
  if (typeof data === 'string') return withBytes(JSON.parse(data))
  const end = 4 + new DataView(data).getUint32(0)
  const event = JSON.parse(new TextDecoder().decode(data.slice(4, end)))
  const field = MEDIA_FIELDS.find((name) => event[name] === '')
  if (field) event[field] = new Uint8Array(data.slice(end))
  return event
}

/** A data channel carries video as base64. @param {{ video?: unknown }} event */
function withBytes(event) {
  if (typeof event.video !== 'string') return event
  return { ...event, video: Uint8Array.from(atob(event.video), (each) => each.charCodeAt(0)) }
}

export const newId = () => `event_${Math.random().toString(36).slice(2)}${Date.now().toString(36)}`
