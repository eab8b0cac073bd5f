/** @import { Call } from '../types/index.js' */
import { byId, make, trim } from './dom.js'

const MOST_ROWS = 300
const LONGEST_ROW = 600
const UNSHOWN = ['type', 'event_id', 'server_event_seq']

/** @param {Call} call */
export function showLog(call) {
  const log = byId('log')
  const began = performance.now()
  call.on('*', (event) => {
    const seconds = ((performance.now() - began) / 1000).toFixed(2)
    const fields = Object.entries(event).filter(([name]) => !UNSHOWN.includes(name))
    const text = JSON.stringify(Object.fromEntries(fields), (_, value) =>
      value instanceof Uint8Array ? `${value.length} bytes` : value,
    )
    const row = make('li', '', make('span', '', seconds), ' ', make('b', '', event.type), ' ')
    row.append(make('span', '', text.slice(0, LONGEST_ROW)))
    log.append(row)
    trim(log, MOST_ROWS)
  })
}
