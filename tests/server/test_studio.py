"""The studio in Chromium, against the default models."""

import re

import pytest
from playwright.async_api import expect

from tests.support.browser import button, devices, events_of, setting, start, visiting, write
from tests.support.media import clip, photograph, silence, speech
from tests.support.relay import Relay

# Counts the seconds of sound that reach the loudspeaker.
TAP = """
window.played = 0
const connect = AudioNode.prototype.connect
AudioNode.prototype.connect = function (target) {
    if (target instanceof AudioDestinationNode) {
        const tap = this.context.createScriptProcessor(2048, 1, 1)
        tap.onaudioprocess = ({inputBuffer}) => {
            const samples = inputBuffer.getChannelData(0)
            if (samples.some(each => Math.abs(each) > 0.01)) played += inputBuffer.duration
        }
        connect.call(connect.call(this, tap), target)
    }
    return connect.call(this, target)
}"""
UNPLUG = """
const listen = MediaStreamTrack.prototype.addEventListener
window.opened = new Promise(found => {
    MediaStreamTrack.prototype.addEventListener = function (...given) {
        listen.apply(this, given)
        setTimeout(found, 0, this)
    }
})"""
FRANCE = "What is the capital of France?"


@pytest.mark.slow
async def test_a_newcomer_talks_interrupts_and_gets_an_alert(server, tmp_path):
    sound = speech("Tell me a long story about a dragon.") + silence(4) + speech(FRANCE)
    flags = devices(tmp_path, sound, ["coffee", "chelsea"])
    async with visiting(server.http, *flags, script=TAP) as page:
        await start(page)
        await (await setting(page, "Instructions")).fill("Answer at length.")
        await page.keyboard.press("Tab")
        yours, its = page.locator(".turn.user"), page.locator(".turn.assistant")
        await expect(yours.first).to_contain_text("story")
        await expect(its.first).to_contain_text("interrupted")
        assert await its.first.locator("del").inner_text() and await page.evaluate("played") > 0.5
        await expect(yours.last).to_contain_text("France")
        await expect(its.last).to_contain_text("Paris")
        await expect(page.locator("#waits li")).to_have_count(2)
        await expect(page.locator("#legend")).to_contain_text(re.compile("Transcribe .*Speak"))

        await write(page, "Say OK.")
        await (await setting(page, "Instructions")).fill("Be brief.")
        await write(page, "Say yes.")
        await page.get_by_label("Watch for").fill("a cat")
        await page.keyboard.press("Enter")
        await expect(page.locator(".turn.alert").first).to_contain_text("cat")
        assert await page.locator("#plot-alerts").get_attribute("d")
        await page.get_by_text("Event log").click()
        await expect(page.locator("#log")).to_contain_text("watch.decision")
        await button(page, "End").click()
        server.wait_idle(seconds=10)


@pytest.mark.slow
async def test_the_conversation_goes_on_after_the_socket_is_cut_in_mid_reply(server, tmp_path):
    async with Relay(server) as relay:
        url = relay.url.replace("ws:", "http:").removesuffix("v1/realtime")
        async with visiting(url, *devices(tmp_path), errors=[]) as page:
            received = events_of(page)
            await start(page)
            await write(page, "Describe the sea in two sentences. <img src=x><b>")
            reply = page.locator(".turn.assistant p")
            await expect(reply).not_to_be_empty()
            relay.swallowing = True
            await page.wait_for_timeout(700)
            assert not any(each["type"].endswith("transcript.done") for each in received)
            relay.cut()
            await expect(page.locator("#log")).to_contain_text("reconnecting")
            whole = page.locator("#log li", has_text="response.output_audio_transcript.done")
            await expect(whole).to_have_count(1)
            (done,) = [each for each in received if each["type"].endswith("transcript.done")]
            assert await reply.text_content() == done["transcript"]
            await write(page, FRANCE)
            await expect(whole).to_have_count(2)
            await expect(page.locator("#log li", has_text="response.done")).to_have_count(2)
            first, second = (e["response"] for e in received if e["type"] == "response.done")
            assert second["conversation_id"] == first["conversation_id"]
            assert second["usage"]["input_tokens"] > first["usage"]["input_tokens"]
            await expect(page.locator(".turn.user p").first).to_contain_text("<img src=x><b>")
            assert await page.locator("#transcript img, #transcript b").count() == 0


@pytest.mark.slow
async def test_mute_push_to_talk_and_a_video_file_by_keyboard(server, tmp_path):
    (file := tmp_path / "cat.mp4").write_bytes(clip([photograph("chelsea")] * 10))
    sound = silence(3) + (speech(FRANCE) + silence(0.7)) * 20  # quiet, until it is muted
    async with visiting(server.http, *devices(tmp_path, sound)) as page:
        await start(page)
        await button(page, "Mute").press("Enter")
        await page.wait_for_timeout(7_000)
        assert await page.locator(".turn").count() == 0
        await (await setting(page, "A turn ends")).select_option("Push to talk")
        await button(page, "Hold to talk").press("Space", delay=5_000)
        await expect(page.locator(".turn.user")).to_contain_text("France")
        await expect(page.locator(".turn.assistant")).to_have_count(1)
        await page.locator("#file").set_input_files(file)
        await page.get_by_label("Watch for").fill("Tell me when you see a cat")
        await page.keyboard.press("Enter")
        await expect(page.locator(".turn.alert")).to_contain_text("cat")


async def test_a_refused_microphone_is_told_and_typing_still_works(server):
    flags = ["--use-fake-device-for-media-stream", "--deny-permission-prompts"]
    async with visiting(server.http, *flags, viewport={"width": 360, "height": 740}) as page:
        await start(page)
        await expect(page.get_by_role("alert")).to_contain_text("The microphone was refused")
        await write(page, FRANCE)
        await expect(page.locator(".turn.assistant")).to_contain_text("Paris")
        assert await page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.slow
async def test_a_microphone_that_goes_is_told_and_can_be_opened_again(server, tmp_path):
    async with visiting(server.http, *devices(tmp_path), script=UNPLUG) as page:
        await start(page)
        await page.evaluate("opened.then(track => track.dispatchEvent(new Event('ended')))")
        await expect(page.get_by_role("alert")).to_contain_text("The microphone has gone")
        await button(page, "Microphone").click()
        await expect(button(page, "Mute")).to_be_visible()


def test_the_page_has_a_strict_policy_and_serves_nothing_else(server):
    policy = server.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy and "*" not in policy
    for path in ("/sdk/%2e%2e/package.json", "/studio/", "/package.json"):
        assert server.get(path).status_code == 404
