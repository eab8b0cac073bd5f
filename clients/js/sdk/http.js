import { AntiphonError } from './errors.js'

/**
 * The realtime route, from a server's address with or without `/v1` or `/v1/realtime`.
 * @param {string | URL} address @param {'http' | 'ws'} scheme
 */
export function realtimeUrl(address, scheme, rest = '') {
  const url = new URL(address, globalThis.location?.href)
  url.pathname = url.pathname.replace(/(\/v1(\/realtime)?)?\/*$/, `/v1/realtime${rest}`)
  url.hash = ''
  return new URL(url.href.replace(/^(http|ws)/, scheme))
}

/** @type {typeof import('../types/index.js').createSecret} */
export async function createSecret({ url, apiKey, settings, seconds }) {
  const answer = await request(realtimeUrl(url, 'http', '/client_secrets'), apiKey, {
    session: settings,
    expires_after: seconds ? { seconds } : undefined,
  })
  return answer.value
}

/**
 * A browser does not say why a socket was refused, so the same route is asked over HTTP.
 * @param {string | URL} address @param {string | undefined} secret @param {string} link
 * @returns {Promise<AntiphonError>}
 */
export async function whyRefused(address, secret, link) {
  const url = realtimeUrl(address, 'http')
  // First with no secret: with one, the browser would hide a refusal of the page's origin.
  let error = await request(url).catch((error) => error)
  if (secret && error.code === 'invalid_api_key') {
    error = await request(url, secret).catch((error) => error)
  }
  const isOpen = !(error instanceof AntiphonError) || error.code === 'unsupported_transport'
  return isOpen ? new AntiphonError('unreachable', `No ${link} gets through to ${url}.`) : error
}

/** @param {URL} url @param {string} [key] @param {object} [body] */
async function request(url, key, body) {
  const response = await fetch(url, {
    headers: key ? { Authorization: `Bearer ${key}` } : {},
    ...(body && { method: 'POST', body: JSON.stringify(body) }),
  }).catch(() => undefined)
  const answer = await response?.json().catch(() => undefined)
  if (answer && response?.ok) return answer
  const {
    code = 'unreachable',
    message = `No Antiphon answers at ${url}. Start it, or give a url with http://.`,
  } = answer?.error ?? {}
  throw new AntiphonError(code, message)
}
