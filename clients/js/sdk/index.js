import { Call } from './call.js'

export { AntiphonError } from './errors.js'
export { createSecret } from './http.js'
export { NoFollowUp } from './tools.js'

/** @type {typeof import('../types/index.js').connect} */
export const connect = (options = {}) => new Call(options)
