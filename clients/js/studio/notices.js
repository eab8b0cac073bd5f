import { namingDevice } from '../sdk/errors.js'
import { button, byId, make } from './dom.js'

/**
 * Each cause has one notice at most, which no text takes away.
 * @param {'link' | 'microphone' | 'camera' | 'server'} cause
 */
export function notify(cause, text = '') {
  const notices = byId('notices')
  notices.querySelector(`.${cause}`)?.remove()
  const dismiss = button('Dismiss', () => notify(cause))
  if (text) notices.append(make('div', cause, make('p', '', text), dismiss))
}

/** @param {string} text @param {boolean} isGood */
export function setStatus(text, isGood) {
  const status = byId('status')
  if (status.textContent !== text) status.textContent = text // or it would be read out again
  status.dataset.good = String(isGood)
}

/** @param {string} device @param {Error & { code?: unknown }} error */
export function whyNoDevice(device, error) {
  if (error.code === 'closed') return ''
  if (error.code === 'insecure_origin') {
    return `This page is not on a secure origin, so the browser gives it no ${device}. Open it on localhost, or start the server with --lan.`
  }
  if (/NotAllowed|NotFound/.test(error.name)) return namingDevice(device, error).message
  return `The ${device} could not be opened: ${error.message}`
}
