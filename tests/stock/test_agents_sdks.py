"""OpenAI's Agents SDKs: in Chromium on the default transport, WebRTC; and with a locked secret."""

import re

import pytest

from tests.public.conftest import HIDDEN, gateway, mint  # noqa: F401
from tests.stock.clients import call, node_packages
from tests.support.browser import site, visiting
from tests.support.media import silence, speech
from tests.support.servers import running
from tests.support.webrtc_page import FLAGS, PROBES, count_of, falls_silent, is_played, say

pytestmark = pytest.mark.slow

PAGE = """async ([url, apiKey]) => {
  const {RealtimeAgent, RealtimeSession, tool} = OpenAIAgentsRealtime
  window.calls = []
  window.errors = []
  const weather = tool({
    name: 'get_weather',
    description: 'Get the current weather for a city.',
    parameters: {
      type: 'object',
      properties: {city: {type: 'string'}},
      required: ['city'],
      additionalProperties: false,
    },
    execute: (input) => calls.push(input) && {temperature_c: 23},
  })
  const instructions = 'You are a helpful voice assistant.'
  const agent = new RealtimeAgent({name: 'Assistant', instructions, tools: [weather]})
  window.session = new RealtimeSession(agent)
  session.on('transport_event', (event) => events.push(event))
  session.on('error', (event) => errors.push(event.error?.message ?? event.error))
  await session.connect({apiKey, url})
}"""


async def connected(page, server, secret):
    bundle = node_packages("agents_js") / "@openai/agents-realtime/dist/bundle"
    await page.add_script_tag(path=bundle / "openai-realtime-agents.umd.js")
    await page.evaluate(PAGE, [f"{server.http}/v1/realtime/calls", secret])


async def reply_after(page, words):
    """Says the words, and returns the next reply that is whole and has words of its own."""
    start = await page.evaluate("events.length")
    await say(page, silence(0.3) + speech(words))
    found = f"""events.slice({start}).flatMap((event) => event.response?.status === 'completed'
      && event.response.output[0]?.content?.[0].transcript || [])[0]"""
    return await (await page.wait_for_function(found, polling=50, timeout=180_000)).json_value()


async def test_a_page_holds_a_spoken_turn_an_interruption_and_a_tool_call():
    serve = ["serve", "--port=0", "--preset=cpu"]  # the models that users get
    with site() as origin, running(*serve, f"--allow-origin={origin.url}") as server:
        secret = mint(server.wait_ready())
        async with visiting(origin.url, *FLAGS, script=PROBES) as page:
            await connected(page, server, secret)
            assert "23" in await reply_after(page, "What's the weather in Paris?")
            await is_played(page)
            assert [each["city"][:5] for each in await page.evaluate("calls")] == ["Paris"]
            await count_of(page, "output_audio_buffer.stopped")
            await falls_silent(page)
            await say(page, speech("Tell me a long story about a dragon."))
            await count_of(page, "output_audio_buffer.started", 2)
            await is_played(page)
            answer = await reply_after(page, "Stop. What is two plus two?")
            await count_of(page, "conversation.item.truncated")
            assert re.search(r"\b(4|four)\b", answer, re.IGNORECASE)
            assert await page.evaluate("errors") == []


async def test_a_page_holds_a_locked_call(gateway):  # noqa: F811
    with site() as origin, gateway(f"--allow-origin={origin.url}") as server:
        secret = mint(server.wait_ready(), prompt={"id": "desk"})
        async with visiting(origin.url, *FLAGS, script=PROBES) as page:
            await connected(page, server, secret)
            await count_of(page, "output_audio_buffer.stopped")
            assert "A tone" in await reply_after(page, "Hello there.")
            await is_played(page)
            assert await page.evaluate("errors") == []
            assert HIDDEN not in str(await page.evaluate("events"))


@pytest.mark.parametrize("client", ["agents_python", "agents_js"])
def test_a_socket_holds_a_locked_call(gateway, client):  # noqa: F811
    with gateway() as server:
        secret = mint(server.wait_ready(), prompt={"id": "desk"})
        report = call(client, server, "Hello there.", key=secret, tools=True)
    assert report["history"][-1][0] == "assistant" and "A tone" in report["history"][-1][1]
    assert report["audio_bytes"] > 12_000 and HIDDEN not in str(report)
