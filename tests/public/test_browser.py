"""WebRTC in Chromium: a page with no SDK, made by the steps of OpenAI's guide, and our own SDK."""

import asyncio
import contextlib
import random
from collections import Counter

import pytest

from antiphon_client import connect
from antiphon_protocol.server_events import ResponseDone
from tests.public.conftest import HIDDEN, mint
from tests.public.test_restoring import next_of
from tests.support import mcp_server
from tests.support.browser import site, visiting
from tests.support.parrot import tone
from tests.support.servers import words_of
from tests.support.waiting import until
from tests.support.webrtc_page import FLAGS, PROBES, count_of, falls_silent, is_played, say

PLAIN_PAGE = """async ([url, secret]) => {
  const peer = new RTCPeerConnection()
  const player = document.createElement('audio')
  player.autoplay = true
  peer.ontrack = (event) => (player.srcObject = event.streams[0])
  peer.addTrack((await navigator.mediaDevices.getUserMedia({audio: true})).getTracks()[0])
  const channel = peer.createDataChannel('oai-events')
  window.send = (event) => channel.send(JSON.stringify(event))
  channel.onmessage = ({data}) => {
    const event = JSON.parse(data), [call] = event.response?.output ?? []
    events.push(event)
    if (event.type !== 'response.done' || call?.type !== 'function_call') return
    const item = {type: 'function_call_output', call_id: call.call_id, output: 'It is sunny.'}
    send({type: 'conversation.item.create', item})
    send({type: 'response.create'})
  }
  const offer = await peer.createOffer()
  await peer.setLocalDescription(offer)
  const headers = {Authorization: `Bearer ${secret}`, 'Content-Type': 'application/sdp'}
  const response = await fetch(url, {method: 'POST', body: offer.sdp, headers})
  await peer.setRemoteDescription({type: 'answer', sdp: await response.text()})
  return response.headers.get('Location')
}"""
SDK_PAGE = """async ([url, secret, transport]) => {
  const {connect} = await import(`${url}/sdk/index.js`)
  window.call = connect({url, secret, transport})
  call.on('*', (event) => event.type.endsWith('audio.delta') || events.push(event))
  window.runs = 0
  call.addTool(() => `Map ${++runs}.`, {name: 'show_map'})
  window.microphone = await call.startMicrophone()
  await call.ready
  window.level = () => call.speaker.level
}"""


async def write(page, text):
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    await page.evaluate("send", {"type": "conversation.item.create", "item": item})
    await page.evaluate("send", {"type": "response.create"})


async def test_a_page_with_no_sdk_holds_a_turn_a_tool_call_and_an_interruption(server):
    secret = mint(server, tools=[{"type": "function", "name": "get_weather"}])
    with site() as origin:
        async with visiting(origin.url, *FLAGS, script=PROBES) as page:
            location = await page.evaluate(PLAIN_PAGE, [f"{server.http}/v1/realtime/calls", secret])
            created = await count_of(page, "session.created")
            assert location == f"/v1/realtime/calls/{created['session']['id']}"
            await say(page, tone(1))
            await is_played(page)
            done = await count_of(page, "response.done")
            assert words_of(done["response"]) == "A tone of 1 seconds."
            await write(page, "get_weather{}")
            assert (
                words_of((await count_of(page, "response.done", 3))["response"]) == "It is sunny."
            )
            await count_of(page, "output_audio_buffer.stopped", 2)
            await write(page, "Go on " * 200)
            await count_of(page, "output_audio_buffer.started", 3)
            await say(page, bytes(24_000) + tone(1.5))
            assert (
                300 < (await count_of(page, "conversation.item.truncated"))["audio_end_ms"] < 9_000
            )
            await falls_silent(page)


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["webrtc", "websocket"])
async def test_the_sdk_holds_a_locked_call_across_a_kill_until_it_is_hung_up(gateway, transport):
    flags = [f"--port={mcp_server.free_port()}", "--allow-origin=*"]
    with site() as origin, gateway(*flags) as first:
        secret = mint(first.wait_ready(), prompt={"id": "desk", "variables": {"name": "Ada"}})
        async with visiting(origin.url, *FLAGS, script=PROBES, errors=[]) as page:
            await page.evaluate(SDK_PAGE, [first.http, secret, transport])
            assert words_of((await count_of(page, "response.done"))["response"]) == "Hello Ada."
            await page.evaluate("call.say('I like plums. show_map{}')")
            assert words_of((await count_of(page, "response.done", 3))["response"]) == "Map 1."
            await page.evaluate("call.say('Speak for ever.')")
            await count_of(page, "response.output_audio_transcript.delta", 8)
            await is_played(page)
            first.process.kill()
            first.process.wait()
            with gateway(*flags) as second:
                assert (await count_of(page, "response.done", 4))["response"]["status"] == "failed"
                await falls_silent(page)
                await page.evaluate("microphone.muted = true")
                await say(page, tone(2))
                await page.wait_for_timeout(2_500)
                await page.evaluate("microphone.muted = false")
                await say(page, tone(1))
                said = words_of((await count_of(page, "response.done", 5))["response"])
                assert "plums" in said and said.endswith("ever. A tone of 1 seconds.")
                await is_played(page)
                await page.evaluate("call.interrupt()")
                await count_of(page, "interrupted")
                await falls_silent(page)
                call_id = await page.evaluate("call.settings.id")
                second.post(f"/v1/realtime/calls/{call_id}/hangup", headers=second.auth)
                await page.wait_for_function("call.state === 'closed'")
            events = await page.evaluate("events")
            assert await page.evaluate("runs") == 1 and HIDDEN not in str(events)
            assert not [each for each in events if each["type"] == "error" or each.get("error")]


@pytest.mark.slow
async def test_the_sdk_says_why_an_offer_was_refused(server):
    opening = """async (url) => {
      const {connect} = await import(`${url}/sdk/index.js`)
      return connect({url, secret: 'wrong', transport: 'webrtc'}).ready.catch((error) => error.code)
    }"""
    with site() as origin:
        async with visiting(origin.url, *FLAGS, errors=[]) as page:
            assert await page.evaluate(opening, server.http) == "invalid_api_key"


@pytest.mark.slow
async def test_twenty_kills_under_load_lose_no_call_and_no_name(gateway):
    flags, chance = [f"--port={mcp_server.free_port()}", "--allow-origin=*"], random.Random(0)
    answers = Counter()

    async def chatter(name, ask):
        """Asks without end. A kill may fail a reply, and every other one must have the name."""
        await ask(f"I am {name}.")
        while True:
            if (words := await ask("Who am I?")) is not None:
                assert words.count(f"I am {name}.") == 1, words
                answers[name] += 1
            await asyncio.sleep(chance.uniform(0, 0.4))

    async def in_python(name, url, secret):
        async def ask(text):
            await session.add_text(text)
            await session.append_audio(bytes(9_600))
            await session.respond(output_modalities=["text"])
            done = (await next_of(session, ResponseDone)).response
            return None if done.status == "failed" else done.output[0].content[0].text

        async with connect(url, api_key=secret) as session:
            await chatter(name, ask)

    async def in_page(name, page):
        asking = "(text) => (call.say(text), call.next('response.done'))"

        async def ask(text):
            done = (await page.evaluate(asking, text))["response"]
            return words_of(done) if done["status"] == "completed" else None

        await chatter(name, ask)

    async def all_answered(names):
        before = answers.copy()
        await until(lambda: all(answers[name] > before[name] + 1 for name in names))

    async with contextlib.AsyncExitStack() as stack:
        origin, running = stack.enter_context(site()), stack.enter_context(contextlib.ExitStack())
        server = running.enter_context(gateway(*flags)).wait_ready()
        secret = mint(server, prompt={"id": "plain"}, max_output_tokens=40)
        calls = {f"Caller{n}": in_python(f"Caller{n}", server.url, secret) for n in range(12)}
        for transport in ("webrtc", "websocket"):
            visit = visiting(origin.url, *FLAGS, script=PROBES, errors=[])
            page = await stack.enter_async_context(visit)
            await page.evaluate(SDK_PAGE, [server.http, secret, transport])
            calls[transport] = in_page(transport, page)
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in calls.values()]
            for _ in range(20):
                await all_answered(calls)
                server.process.kill()
                running.close()
                server = await asyncio.to_thread(running.enter_context, gateway(*flags))
            await all_answered(calls)
            assert len(server.get("/v1/realtime/calls", headers=server.auth).json()["data"]) == 14
            for task in tasks:
                task.cancel()
