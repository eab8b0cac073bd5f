/**
 * @template {Element} [Kind=HTMLElement]
 * @param {string} id @param {{ new (): Kind }} [_kind]
 */
export const byId = (id, _kind) => /** @type {Kind} */ (document.querySelector(`#${id}`))

/** @param {string} id */
export const input = (id) => byId(id, HTMLInputElement)

/**
 * Strings become text, never markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {(string | Node)[]} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag)
  element.className = className
  element.append(...children)
  return element
}

/** @param {string} id @param {() => unknown} action */
export function onSubmit(id, action) {
  byId(id).onsubmit = (event) => {
    event.preventDefault()
    action()
  }
}

/** @param {HTMLElement} button @param {boolean} pressed */
export const press = (button, pressed) => button.setAttribute('aria-pressed', String(pressed))

const SETTLE_MS = 80
/** @type {WeakMap<HTMLElement, number>} */ const settledHeights = new WeakMap()
/** @type {WeakSet<HTMLElement>} */ const unsettled = new WeakSet()

/**
 * Call it on changing a list, to keep it short, and its end in view unless the reader has scrolled
 * back. It acts a moment later: measuring lays the page out, which would hold up an answer's sound.
 * @param {HTMLElement} list @param {number} most
 */
export function follow(list, most) {
  if (unsettled.has(list)) return
  unsettled.add(list)
  setTimeout(() => {
    unsettled.delete(list)
    const end = Math.min(settledHeights.get(list) ?? 0, list.scrollHeight)
    const wasAtEnd = end - list.scrollTop - list.clientHeight < 40
    while (list.children.length > most) list.firstElementChild?.remove()
    if (wasAtEnd) list.scrollTop = list.scrollHeight
    settledHeights.set(list, list.scrollHeight)
  }, SETTLE_MS)
}
