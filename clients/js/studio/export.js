/** @import { Settings } from '../types/index.js' */
import { byId, input } from './dom.js'
import { chosenSettings } from './settings.js'
import { copy, save } from './storage.js'
import { lastCall } from './turns.js'

/** JSON's strings are TOML's too, but for one character. @param {unknown} value @returns {string} */
function toml(value) {
  if (Array.isArray(value))
    return `[${value
      .filter((each) => each !== null)
      .map(toml)
      .join(', ')}]`
  if (typeof value !== 'object') return JSON.stringify(value).replaceAll('\x7f', '\\u007f')
  return `{ ${pairs(value ?? {}).join(', ')} }`
}

/** @param {object} table */
const pairs = (table) =>
  Object.entries(table)
    .filter(([, value]) => value !== undefined && value !== null)
    .map(([name, value]) => `${/^[\w-]+$/.test(name) ? name : toml(name)} = ${toml(value)}`)

/** @param {string} heading @param {object} table */
const section = (heading, table) => `${[heading, ...pairs(table)].join('\n')}\n`

/** @param {Settings} settings */
function agentTable({ instructions, audio, tools = [], prompt }) {
  if (prompt) return `# The agent ${toml(prompt.id)} is in the server's config file already.\n`
  const turn_detection = audio?.input?.turn_detection ?? false
  const agent = { instructions, voice: audio?.output?.voice, turn_detection }
  return [
    '# antiphon serve --config antiphon.toml\n',
    section('[agents.assistant]', agent),
    ...tools.map(({ type, ...tool }) => section('[[agents.assistant.tools]]', tool)),
  ].join('\n')
}

/** @param {Settings} settings */
function evalScript({ instructions, tools = [], prompt }) {
  const said = lastCall().filter(({ text, delivery }) => text && !delivery)
  /** @type {{ text: string, expect: { calls: object[] } }[]} */ const asked = []
  for (const { role, text, name } of said) {
    if (role === 'user') asked.push({ text, expect: { calls: [] } })
    if (role === 'tool') asked.at(-1)?.expect.calls.push({ name, arguments: JSON.parse(text) })
  }
  const outputOf = (/** @type {unknown} */ name) =>
    said.findLast((turn) => turn.name === name)?.output
  return [
    '# antiphon eval eval.toml\n# Each turn expects the calls that were made. Add the words that matter.\n',
    section('version = 1', { instructions, session: prompt && { prompt } }),
    ...tools.map(({ type, name, ...tool }) =>
      section(`[tools.${toml(name)}]`, { ...tool, output: outputOf(name) }),
    ),
    section('[[cases]]', { name: 'from the studio' }),
    ...(asked.length ? asked : [{ text: 'Hello.', expect: { calls: [] } }]).map((turn) =>
      section('[[cases.turns]]', turn),
    ),
  ].join('\n')
}

/** No text of the user's may end the page's script. @param {unknown} value */
const json = (value) => JSON.stringify(value, null, 2).replaceAll('<', '\\u003c')

/** @param {Settings} settings @param {URL} url */
function page({ timings, tools = [], ...settings }, url) {
  if (settings.audio?.input) settings.audio.input.turn_detection ??= undefined // it has no button to hold
  const added = tools.map(
    ({ type, ...tool }) => `call.addTool((input) => 'Put your code here.', ${json(tool)})\n`,
  )
  return `<!doctype html>
<!-- antiphon serve --allow-origin http://localhost:5173
     python -m http.server 5173
     If the server has a key, give connect() a secret from your back end: see docs/browser.md. -->
<meta charset="utf-8">
<title>Agent</title>
<link rel="icon" href="data:,">
<button>Talk</button>
<p></p>
<script type="module">
import { connect } from '${url}sdk/index.js'

const settings = ${json(settings)}
const words = document.querySelector('p')
document.querySelector('button').onclick = async ({ target }) => {
target.disabled = true
const call = connect({ url: '${url}', settings })
${added.join('')}call.on('state', ({ error }) => error && words.replaceChildren(error.message))
call.on('response.created', () => words.replaceChildren())
call.on('response.output_audio_transcript.delta', ({ delta }) => words.append(delta))
await call.startMicrophone().catch((error) => words.replaceChildren(error.message))
}
</script>
`
}

/** @param {Settings} settings @param {URL} url */
function program({ instructions, tools, prompt }, url) {
  const settings = json({ instructions, tools, prompt, output_modalities: ['text'] })
  return `import json
import os

import antiphon_client
from antiphon_protocol import client_events, items, server_events

SETTINGS = json.loads(r"""${settings}""")


def run_tool(name: str, arguments: dict) -> str:
    return "Put your code here."


with antiphon_client.connect_sync("${url}", api_key=os.environ.get("ANTIPHON_API_KEY")) as session:
    session.update(**SETTINGS)
    session.add_text(input("You: "))
    session.respond()
    for event in session:
        if isinstance(event, server_events.Error):
            raise SystemExit(event.error.message)
        if isinstance(event, server_events.TextDone):
            print(event.text)
        if isinstance(event, server_events.ResponseDone):
            calls = [item for item in event.response.output if isinstance(item, items.FunctionCall)]
            for call in calls:
                output = run_tool(call.name, json.loads(call.arguments))
                item = items.FunctionCallOutput(call_id=call.call_id, output=output)
                session.send(client_events.ItemCreate(item=item))
            if not calls:
                session.add_text(input("You: "))
            session.respond()
`
}

/** @param {URL} url */
export function showExport(url) {
  /** @type {Record<string, (settings: Settings, url: URL) => string>} */
  const writers = {
    'antiphon.toml': agentTable,
    'eval.toml': evalScript,
    'agent.html': page,
    'agent.py': program,
  }
  const kind = input('export-kind')
  const text = () => writers[kind.value](chosenSettings(), url)
  const draw = () => {
    const [shown, now] = [byId('exported'), byId('export', HTMLDetailsElement).open ? text() : '']
    if (shown.textContent !== now) shown.textContent = now
  }
  kind.onchange = byId('export').ontoggle = draw
  setInterval(draw, 1000)
  byId('export-copy').onclick = () => copy(byId('export-copy'), text())
  byId('export-save').onclick = () => save(kind.value, text())
}
