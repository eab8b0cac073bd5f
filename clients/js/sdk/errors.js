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
