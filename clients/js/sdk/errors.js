export class AntiphonError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message)
    this.name = 'AntiphonError'
    this.code = code
  }
}

export function mediaDevices() {
  if (globalThis.navigator?.mediaDevices) return navigator.mediaDevices
  const message = 'A browser gives its devices only to a page on https:// or localhost.'
  throw new AntiphonError('insecure_origin', message)
}

/** @param {string} where @param {object} given @param {string[]} known */
export function warnOfUnknown(where, given, known) {
  for (const name of Object.keys(given).filter((name) => !known.includes(name))) {
    console.warn(`${where} has no option "${name}". It takes ${known.join(', ')}.`)
  }
}

/** @param {string} device @param {Error} error */
export function namingDevice(device, error) {
  const message = {
    NotAllowedError: `The ${device} was refused. Allow it in this site's settings, and try again.`,
    NotFoundError: `No ${device} was found.`,
  }[error.name]
  return message ? new DOMException(message, error.name) : error
}
