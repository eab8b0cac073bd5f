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

/** @param {string} label @param {() => unknown} action */
export const button = (label, action) =>
  Object.assign(make('button', 'quiet', label), { type: 'button', onclick: action })

/** @param {HTMLElement} list @param {number} most */
export function trim(list, most) {
  while (list.children.length > most) list.firstElementChild?.remove()
}

/** @param {number} time */
export const clock = (time) => new Date(time).toLocaleTimeString()
