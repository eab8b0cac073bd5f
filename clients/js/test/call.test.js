// A call against a socket that does as the test says.
import assert from 'node:assert/strict'
import test from 'node:test'
import { setImmediate as turn } from 'node:timers/promises'
import { unpack } from '../sdk/frames.js'
import { realtimeUrl } from '../sdk/http.js'
import { connect, NoFollowUp } from '../sdk/index.js'

async function opened(context, options) {
  context.mock.timers.enable({ apis: ['setTimeout', 'setInterval', 'Date'] })
  const sockets = []
  class Socket {
    readyState = 0
    sent = []
    constructor(url, protocols) {
      sockets.push(Object.assign(this, { url: String(url), protocols }))
    }
    open() {
      this.readyState = 1
      this.onopen()
    }
    send(data) {
      this.sent.push(unpack(data.buffer ?? data))
    }
    close() {
      this.readyState = 3
    }
    say(type, fields) {
      this.onmessage({ data: JSON.stringify({ type, ...fields }) })
    }
  }
  const call = connect({ url: 'http://127.0.0.1:1', WebSocket: Socket, ...options })
  await turn()
  sockets[0].open()
  sockets[0].say('session.updated', { session: { id: 'sess' }, resume_token: 'one' })
  await call.ready
  return { call, sockets, tick: (ms) => context.mock.timers.tick(ms) }
}

const types = (socket) => socket.sent.map((event) => event.type)
const done = (...output) => ({ response: { conversation_id: 'conv', output } })

test('any spelling of the address reaches the route', () => {
  for (const rest of ['', '/', '/v1', '/v1/', '/v1/realtime']) {
    assert.equal(realtimeUrl(`https://a.test/p${rest}`, 'ws').href, 'wss://a.test/p/v1/realtime')
  }
})

test('after a drop, just what the server lacks is sent again', async (context) => {
  const { call, sockets, tick } = await opened(context, { secret: async () => 'ek_1\n' })
  call.commit()
  call.appendAudio(Int16Array.of(9, 1, 2).subarray(1))
  sockets[0].say('input_audio_buffer.committed', { server_event_seq: 4 })
  sockets[0].onclose({ code: 1006 })
  call.respond()
  tick(100)
  sockets[1].open()
  assert.equal(call.state, 'reconnecting')
  sockets[1].say('session.resumed', { session: { id: 'sess' }, client_event_count: 2 })
  const [resume, audio, create, ...rest] = sockets[1].sent
  assert.deepEqual([resume.resume_token, resume.last_received_server_event_seq], ['one', 4])
  assert.deepEqual([[...audio.audio], create.type, rest], [[1, 0, 2, 0], 'response.create', []])
  assert.ok(call.state === 'open' && sockets[1].protocols.includes('openai-insecure-api-key.ek_1'))
})

test('a silent socket is replaced, and a refused resume ends the call', async (context) => {
  const { call, sockets, tick } = await opened(context)
  for (let beat = 0; beat < 6; beat++) tick(2000)
  tick(100)
  sockets[1].open()
  const waiting = call.next('response.done')
  sockets[1].say('error', { error: { code: 'session_resume_expired', message: 'Too late.' } })
  sockets[1].onclose({ code: 1008 })
  await assert.rejects(waiting, { code: 'session_resume_expired', message: /lost for too long/ })
})

test('it gives up on a server that stays away', async (context) => {
  const { call, sockets, tick } = await opened(context)
  while (call.state !== 'closed' && sockets.length < 99) {
    sockets.at(-1).onclose({ code: 1006 })
    tick(2000)
  }
  await assert.rejects(call.next('error'), { code: 'disconnected' })
})

test('one that is closed at once opens no socket', async () => {
  const WebSocket = () => assert.fail('opened')
  const call = connect({ url: 'http://127.0.0.1:1', WebSocket })
  call.close()
  call.close()
  await assert.rejects(call.ready, { code: 'closed' })
  await assert.rejects(call.startCamera(), { code: 'closed' })
})

test('tools report results and failures, and the answer waits its turn', async (context) => {
  const {
    call,
    sockets: [socket],
  } = await opened(context)
  call.on('error', assert.fail)
  const logged = context.mock.method(console, 'error', () => {}).mock
  call.addTool(async ({ a }) => ({ twice: 2 * a }), { name: 'twice' })
  call.addTool(function broken() {
    throw new RangeError('no')
  })
  const used = (name) => ({ type: 'function_call', name, call_id: name, arguments: '{"a":2}' })
  socket.say('response.done', done(used('twice'), used('broken')))
  await turn()
  const outputs = socket.sent.flatMap(({ item }) => item?.output ?? []).sort()
  assert.deepEqual(outputs, ['{"error":"RangeError: no"}', '{"twice":4}'])
  assert.equal(logged.calls[0].arguments.join(' '), 'The tool broken failed: RangeError: no')
  const { event_id } = socket.sent.at(-1)
  socket.say('error', { error: { event_id, code: 'conversation_already_has_active_response' } })
  socket.say('response.done', done())
  await turn()
  assert.deepEqual(types(socket).slice(-2), ['response.create', 'response.create'])

  socket.say('response.done', done(used('twice'), used('unknown')))
  await turn()
  assert.equal(types(socket).at(-1), 'conversation.item.create')
})

test('a tool can end the turn, unless another beside it wants an answer', async (context) => {
  const { call, sockets } = await opened(context)
  call.addTool(() => new NoFollowUp({ muted: true }), { name: 'mute' })
  call.addTool(() => 'Rung.', { name: 'ring' })
  const used = (name) => ({ type: 'function_call', name, call_id: name, arguments: '{}' })
  sockets[0].say('response.done', done(used('mute')))
  await turn()
  assert.equal(sockets[0].sent.at(-1).item.output, '{"muted":true}')
  sockets[0].say('response.done', done(used('mute'), used('ring')))
  await turn()
  assert.equal(types(sockets[0]).at(-1), 'response.create')
})

for (const from of ['connect', 'update', 'secret']) {
  test(`addTool keeps the tools that came by ${from}`, async (context) => {
    const session = { tools: [{ type: 'mcp' }, { type: 'function', name: 'old' }] }
    const { call, sockets } = await opened(context, from === 'connect' && { settings: session })
    if (from === 'update') call.update(session)
    if (from === 'secret') sockets[0].say('session.updated', { session })
    for (const name of ['old', 'new']) call.addTool(() => {}, { name })
    const names = sockets[0].sent.at(-1).session.tools.map((tool) => tool.name ?? tool.type)
    assert.deepEqual(names, ['mcp', 'old', 'new'])
  })
}

test('a bad secret is named but not shown', async () => {
  const WebSocket = () => assert.fail('opened')
  const call = connect({ url: 'http://127.0.0.1:1', WebSocket, secret: async () => '<html> ek_1' })
  await assert.rejects(call.ready, { code: 'invalid_api_key', message: /^(?!.*ek_1)/ })
})

test("a newcomer's slips are each named on the console", async (context) => {
  const lines = []
  for (const level of ['warn', 'error'])
    context.mock.method(console, level, (line) => lines.push(line))
  const { call, sockets } = await opened(context, { instructions: 'Be brief.' })
  assert.match(lines.pop(), /connect has no option "instructions".*settings/)
  call.addTool(() => {}, { name: 'book', params: {} })
  assert.match(lines.pop(), /"params".*parameters/)
  call.addTool(() => {}, { name: 'book', parameters: { days: 'number' } })
  assert.match(lines.pop(), /book: parameters is a JSON Schema/)
  assert.throws(() => call.addTool({ name: 'book', handler() {} }), /takes a function/)
  sockets[0].say('error', { error: { message: 'Refused.' } })
  assert.equal(lines.pop(), 'Antiphon: Refused.')

  call.on('error', () => {})
  sockets[0].say('error', { error: { message: 'Refused.' } })
  call.addTool(() => {}, { name: 'book', parameters: { type: 'object' } })
  assert.deepEqual(lines, [])
})
