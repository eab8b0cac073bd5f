"""What the user has switched off stays off, in Chromium and against the parrot."""

import re

import pytest
from playwright.async_api import expect

from tests.server.test_studio import button, setting, start, write
from tests.support.browser import devices, visiting
from tests.support.parrot import PARROT
from tests.support.relay import Relay
from tests.support.servers import running

pytestmark = pytest.mark.slow

# Counts the pieces of sound that are captured, and the media that any socket is given.
COUNTS = """
window.captured = window.sent = 0
const send = WebSocket.prototype.send
WebSocket.prototype.send = function (data) {
    const text = typeof data === 'string' ? data : new TextDecoder().decode(data)
    if (text.includes('_buffer.append')) sent++
    send.call(this, data)
}
window.AudioWorkletNode = class extends AudioWorkletNode {
    constructor(...given) {
        super(...given)
        this.port.addEventListener('message', () => captured++)
    }
}"""


@pytest.fixture(scope="module")
def server():
    with running("serve", "--port=0", env=PARROT | {"PARROT_VOICE": "macaw"}) as server:
        yield server.wait_ready()


async def sent_while_capturing(page):
    """All the media sent so far, once the microphone has captured some more."""
    return await page.evaluate("""async () => {
        for (const enough = captured + 20; captured < enough; ) {
            await new Promise(go => setTimeout(go, 20))
        }
        return sent
    }""")


async def change_the_voice(page, relay):
    async with page.expect_websocket():  # a session keeps its voice, so a new one begins
        await (await setting(page, re.compile("^Voice"))).select_option("macaw")


async def change_the_turns(page, relay):
    await (await setting(page, "A turn ends")).select_option("manual")
    await expect(button(page, "Hold to talk")).to_be_visible()
    await (await setting(page, "A turn ends")).select_option("semantic_vad")


async def resume(page, relay):
    relay.cut()
    await expect(page.locator("#log")).to_contain_text("reconnecting")


async def end_and_start(page, relay):
    await button(page, "End").click()
    await start(page)


async def reload(page, relay):
    await page.reload()
    await start(page)


@pytest.mark.parametrize(
    "change", [change_the_voice, change_the_turns, resume, end_and_start, reload]
)
async def test_the_studio_sends_no_media_until_it_is_switched_on_again(server, tmp_path, change):
    async with Relay(server) as relay:
        url = relay.url.replace("ws:", "http:").removesuffix("v1/realtime")
        async with visiting(url, *devices(tmp_path), script=COUNTS, errors=[]) as page:
            await start(page)
            assert await sent_while_capturing(page)
            for name, pressed in [("Camera", "true"), ("Camera", "false"), ("Mute", "true")]:
                await button(page, name).click()
                await expect(button(page, name)).to_have_attribute("aria-pressed", pressed)
            await page.evaluate("sent = 0")
            await write(page, "Hello.")
            await expect(page.locator(".turn.assistant")).to_contain_text("Hello")

            await change(page, relay)
            await expect(page.get_by_role("status").first).to_have_text("Live")
            assert await sent_while_capturing(page) == 0
            await expect(button(page, "Mute")).to_have_attribute("aria-pressed", "true")
            await expect(button(page, "Camera")).to_have_attribute("aria-pressed", "false")
            await button(page, "Mute").click()
            assert await sent_while_capturing(page)


@pytest.mark.parametrize(
    ("meanwhile", "options", "stays_muted"),
    [
        ("", "{}", True),
        ("first.stream.getTracks()[0].dispatchEvent(new Event('ended'))", "{}", True),
        ("", "{muted: false}", False),
        ("first.stop()", "{}", False),
    ],
)
async def test_the_sdk_keeps_a_mute_over_a_change_of_device(
    server, tmp_path, meanwhile, options, stays_muted
):
    flags = [*devices(tmp_path), "--autoplay-policy=no-user-gesture-required"]
    async with visiting(server.http, *flags, script=COUNTS) as page:
        muted = await page.evaluate(f"""async () => {{
            const call = (await import('/sdk/index.js')).connect()
            await call.ready
            const first = await call.startMicrophone({{muted: true}})
            {meanwhile}
            return (await call.startMicrophone({options})).muted
        }}""")
        assert muted == stays_muted == (await sent_while_capturing(page) == 0)
