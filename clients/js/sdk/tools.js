/** @import { AnyEvent, Call, Item, Settings, ToolOptions } from '../types/index.js' */
import { warnOfUnknown } from './errors.js'
import { newId } from './frames.js'

const LONGEST_OUTPUT = 65_536

/** A tool returns its result in this to end the turn, with no answer from the model. */
export class NoFollowUp {
  /** @param {unknown} result */
  constructor(result = 'Done.') {
    this.result = result
  }
}

/** Runs the functions that a response calls, sends their results, and asks for the answer. */
export class Tools {
  /** @type {Map<string, (input: unknown) => unknown>} */
  #tools = new Map()
  /** @type {Settings['tools']} The last list sent, which the server may not have echoed yet. */
  declared
  #askId = ''
  #owesAnswer = false
  #followUp = {}
  #call

  /** @param {Call} call */
  constructor(call) {
    this.#call = call
  }

  /** @param {(input: unknown) => unknown} run @param {ToolOptions} options */
  add(run, options) {
    if (typeof run !== 'function')
      throw new TypeError('addTool takes a function, then its options.')
    warnOfUnknown('addTool', options, ['name', 'description', 'parameters'])
    const { name = run.name, description, parameters } = options
    if (parameters && !['type', 'properties'].some((key) => key in Object(parameters))) {
      console.warn(`${name}: parameters is a JSON Schema, with type and properties.`)
    }
    this.#tools.set(name, run)
    const others = (this.declared ?? this.#call.settings.tools ?? []).filter((t) => t.name !== name)
    this.#call.update({ tools: [...others, { type: 'function', name, description, parameters }] })
  }

  /** @param {AnyEvent} event Returns whether it is for this alone. */
  see(event) {
    if (event.type === 'error' && event.error.event_id === this.#askId) {
      this.#owesAnswer = event.error.code === 'conversation_already_has_active_response'
      return this.#owesAnswer
    }
    if (event.type !== 'response.done' || !event.response.conversation_id) return false
    const { output, output_modalities, max_output_tokens, audio } = event.response
    const calls = output.filter((item) => item.type === 'function_call')
    const results = calls.flatMap((item) => this.#start(item) ?? [])
    if (results.length) {
      // With "required" still in force, it would call for ever and never answer.
      this.#followUp = { tool_choice: 'auto', output_modalities, max_output_tokens, audio }
    }
    // A program that answers a call itself also asks for the response.
    const asks = calls.length ? results.length === calls.length : this.#owesAnswer
    const owed = this.#owesAnswer
    if (asks) Promise.all(results).then((wants) => (owed || wants.includes(true)) && this.#ask())
    this.#owesAnswer = false
    return false
  }

  /** @param {Item} item */
  #start(item) {
    const run = item.type === 'function_call' && this.#tools.get(item.name)
    if (!run) return undefined
    let wantsAnswer = true
    return Promise.resolve()
      .then(() => run(JSON.parse(item.arguments)))
      .then((returned) => {
        const result = returned instanceof NoFollowUp ? returned.result : returned
        const text = typeof result === 'string' ? result : JSON.stringify(result ?? null)
        wantsAnswer = !(returned instanceof NoFollowUp)
        return text
      })
      .catch((error) => {
        console.error(`The tool ${item.name} failed:`, error)
        return JSON.stringify({ error: String(error) })
      })
      .then((text) => {
        // Half a surrogate pair is not text that a server can read.
        const output = text.slice(0, LONGEST_OUTPUT).replace(/\p{Cs}/gu, '')
        const result = { type: 'function_call_output', call_id: item.call_id, output }
        this.#call.send({ type: 'conversation.item.create', item: result })
        return wantsAnswer
      })
  }

  #ask() {
    this.#askId = newId()
    this.#call.send({ type: 'response.create', event_id: this.#askId, response: this.#followUp })
  }
}
