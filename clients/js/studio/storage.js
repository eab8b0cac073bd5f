import { make } from './dom.js'
import { notify } from './notices.js'

const VERSION = 1

/**
 * A browser may refuse its storage, or have no room left. The studio then only forgets on a reload.
 * @template Value @param {'localStorage' | 'sessionStorage'} place @param {string} name
 * @param {Value} usual
 */
export function stored(place, name, usual) {
  const key = `antiphon.${name}`
  return {
    /** @returns {Value} */
    read() {
      try {
        const { version, value } = JSON.parse(window[place].getItem(key) ?? '')
        return version === VERSION ? value : usual
      } catch {
        return usual
      }
    },
    /** @param {Value} value */
    write(value) {
      try {
        window[place].setItem(key, JSON.stringify({ version: VERSION, value }))
      } catch {}
    },
  }
}

/** @param {string} name @param {string} text */
export function save(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: 'application/octet-stream' }))
  Object.assign(make('a', ''), { href, download: name }).click()
  setTimeout(() => URL.revokeObjectURL(href), 10_000)
}

/** @param {HTMLElement} button @param {string} text */
export async function copy(button, text) {
  try {
    await navigator.clipboard.writeText(text)
    button.textContent = 'Copied'
    setTimeout(() => button.replaceChildren('Copy'), 1500)
  } catch {
    notify('server', 'The browser does not let this page copy. Use Save.')
  }
}
