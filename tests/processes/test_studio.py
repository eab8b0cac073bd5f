"""Each kind of fault of the studio, in Chromium, with models that cost nothing."""

import json
import subprocess
import sys
import tomllib

import pytest
from playwright.async_api import expect

from antiphon_bench.evaluation.script import load
from tests.support.browser import button, devices, setting, site, start, visiting, write
from tests.support.clerk import CLERK
from tests.support.firefox import firefox
from tests.support.media import clip, photograph
from tests.support.relay import Relay
from tests.support.servers import running

AGENTS = {
    "hotel": {
        "instructions": "Be kind.",
        "greeting": "Hello {{guest}}.",
        "variables": {"guest": "there"},
    }
}
AWKWARD = 'Say """so""" \\n \\" </script> ${x} \x7f é.'
DENY = """
const devices = navigator.mediaDevices ?? {}
const open = devices.getUserMedia?.bind(devices)
const refuse = async () => { throw new DOMException('No', 'NotAllowedError') }
devices.getDisplayMedia = refuse
devices.getUserMedia = (it) => (it.audio && !window.allowed ? refuse() : open(it))
"""


@pytest.fixture(scope="module")
def app():
    with site() as app:
        yield app


@pytest.fixture(scope="module")
def server(app):
    flags = [
        f"--allow-origin={app.url}",
        "--port=0",
        "--diffusion=painter",
        f"--agents={json.dumps(AGENTS)}",
        "--max-sessions=8",
    ]
    with running("serve", *flags, env=CLERK) as server:
        yield server.wait_ready()


async def is_in_window(locator):
    await expect(locator).to_be_in_viewport(ratio=0.95, timeout=5_000)
    return await locator.bounding_box()


async def test_the_users_work_outlasts_a_lost_link_the_end_and_a_reload(server, tmp_path):
    async with Relay(server) as relay:
        url = relay.url.replace("ws:", "http:").removesuffix("v1/realtime")
        async with visiting(url, *devices(tmp_path), errors=[]) as page:
            await page.get_by_label("Instructions").fill("Be kind.")
            await start(page)
            await page.keyboard.type("First.\n")
            await expect(page.locator(".turn.assistant")).to_contain_text("First.")
            relay.swallowing = True
            await write(page, "Second.")
            await expect(page.locator(".turn.sending")).to_contain_text("Second.")
            await button(page, "End").click()
            await expect(page.locator(".turn.unsent")).to_contain_text("not sent")
            relay.cut()
            await page.get_by_label("Message").fill("A draft")
            await page.reload()
            await expect(page.get_by_label("Instructions")).to_have_value("Be kind.")
            await expect(page.get_by_label("Message")).to_have_value("A draft")
            await expect(button(page, "Start")).to_be_enabled()
            await button(page, "Send again").click()
            await expect(page.locator(".turn.assistant").last).to_contain_text("Second.")
            async with page.expect_download() as saved:
                await button(page, "Save").click()
            text = (await (await saved.value).path()).read_text()
            assert "You: First." in text and text.count("You: Second.") == 1


async def test_what_it_shows_is_what_is_in_force(server, tmp_path):
    async with visiting(server.http, *devices(tmp_path), script=DENY) as page:
        await expect(page.get_by_role("combobox", name="Voice").locator("option")).to_have_count(1)
        await start(page)
        await expect(page.get_by_role("alert")).to_contain_text("microphone was refused")
        await page.evaluate("allowed = true")
        await button(page, "Microphone").click()
        await expect(page.get_by_role("alert")).to_be_empty()

        await (await setting(page, "Instructions")).fill("Typed just now.")
        await expect(page.locator("#applied")).to_have_text("In force")
        await write(page, "Recite.")
        await expect(page.locator(".turn.assistant")).to_contain_text("Typed just now.")

        await page.get_by_label("Watch for").fill("Tell me when it is red")
        await button(page, "Watch").dblclick()
        await expect(page.locator("#requests li")).to_contain_text("yes to “Is it red")
        await expect(page.locator("#score")).to_have_text("0.00")
        (bad := tmp_path / "bad.mp4").write_bytes(b"not a video")
        await page.locator("#file").set_input_files(bad)
        await expect(page.get_by_role("alert")).to_contain_text("cannot show bad.mp4")
        await button(page, "Screen").click()
        await expect(button(page, "Camera")).to_have_attribute("aria-pressed", "true")
        await write(page, "Let me know if red comes")
        await expect(page.locator("#requests li")).to_have_count(2)
        await page.get_by_label("Stop watching: Let me know").click()
        await expect(page.locator("#requests li")).to_have_count(1)
        await button(page, "Camera").click()
        await expect(page.locator("#score")).to_have_text("no picture")


@pytest.mark.slow
async def test_a_video_that_breaks_partway_is_told_and_no_longer_sent(server, tmp_path):
    data = bytearray(clip([photograph(name) for name in ("chelsea", "coffee") * 10], rate=5))
    middle = data.index(b"mdat") + len(data) // 2
    data[middle : middle + len(data) // 4] = b"\xff" * (len(data) // 4)
    (file := tmp_path / "broken.mp4").write_bytes(data)
    async with visiting(server.http, *devices(tmp_path)) as page:
        await start(page)
        await page.locator("#file").set_input_files(file)
        await expect(page.get_by_role("alert")).to_contain_text("broken.mp4 is damaged")
        await expect(page.locator("#log")).to_contain_text("input_video_buffer.cleared")


async def test_a_video_takes_the_input_that_it_gets(server, tmp_path):
    async with visiting(server.http, *devices(tmp_path)) as page:
        await start(page)
        await page.get_by_label("Steer by voice").check()
        await page.get_by_label("Video prompt").fill("word " * 6_000)
        await button(page, "Draw").dblclick()
        await expect(page.locator("#generated")).to_be_visible()
        assert (await page.locator("#video").bounding_box())["height"] < 500
        await page.locator("#stop-video").click()
        await page.keyboard.type("a blue ball\n")
        await expect(page.locator("#log li", has_text="output_video.done")).to_have_count(1)
        await expect(page.locator("#blend-prompt")).to_have_text("a blue ball")
        await expect(page.locator("#stop-video")).to_be_enabled()


async def test_it_fits_each_window_and_keeps_the_last_turn_in_view(server, tmp_path):
    async with visiting(server.http, *devices(tmp_path), script=DENY) as page:
        await start(page)
        await expect(page.get_by_role("alert")).to_contain_text("refused")
        for number, (width, height) in enumerate([(1280, 800), (320, 568), (844, 390), (390, 844)]):
            await page.set_viewport_size({"width": width, "height": height})
            await write(page, f"{'Many words. ' * 40}")
            await write(page, f"Number {number}.")
            await expect(page.locator(".turn.assistant").last).to_contain_text(f"Number {number}.")
            assert (
                await page.evaluate("Math.abs(document.querySelector('#scroller').scrollTop)") < 2
            )
            assert (await is_in_window(page.get_by_label("Message")))["width"] > 250
            await is_in_window(button(page, "End"))
            assert await page.evaluate("document.documentElement.scrollWidth") <= width
        await button(page, "Agent").click()
        await is_in_window(page.get_by_label("Instructions"))
        await button(page, "More").click()
        await expect(page.locator("#legend")).to_contain_text(" ms")


async def test_an_agent_is_built_and_each_export_works(server, app, tmp_path):
    async with visiting(server.http, *devices(tmp_path)) as page:
        await page.get_by_label("Instructions").fill(AWKWARD)
        await button(page, "Add a tool").click()
        await start(page)
        await write(page, 'get_weather{"city": "Oslo"}')
        await page.get_by_label("Output of get_weather").fill("Snow.")
        await page.keyboard.press("Enter")
        await expect(page.locator(".turn.assistant")).to_contain_text("Snow.")
        await button(page, "End").click()
        await page.get_by_text("Export", exact=True).click()
        for name in ("antiphon.toml", "eval.toml", "agent.html", "agent.py"):
            await page.get_by_label("Export as").select_option(name)
            async with page.expect_download() as saved:
                await button(page, "Save the export").click()
            await (await saved.value).save_as(tmp_path / name)

        await page.get_by_role("combobox", name="Agent").select_option("hotel")
        await page.get_by_label("guest").fill("friend")
        await page.get_by_label("Transport").select_option("WebRTC")
        await start(page)
        await expect(page.locator(".turn.assistant").last).to_contain_text("Hello friend.")

        app.html = (tmp_path / "agent.html").read_text()
        await page.goto(app.url)
        async with page.expect_websocket() as opened:
            await button(page, "Talk").click()
        await (await opened.value).wait_for_event(
            "framereceived", lambda data: "get_weather" in data
        )

    agent = tomllib.loads((tmp_path / "antiphon.toml").read_text())["agents"]["assistant"]
    assert (agent["instructions"], agent["tools"][0]["name"]) == (AWKWARD, "get_weather")
    with running(
        "gateway", "--port=0", "--engine=ipc:///none", f"--config={tmp_path}/antiphon.toml"
    ):
        pass
    assert load(tmp_path / "eval.toml")[0].instructions == AWKWARD
    run = [sys.executable, "-m", "antiphon_gateway", "eval", "eval.toml", "--url", server.url]
    subprocess.run([*run, "--repeats=1"], cwd=tmp_path, check=True)
    typed = {"input": 'get_weather{"city": "Oslo"}\n', "capture_output": True, "text": True}
    ran = subprocess.run([sys.executable, "agent.py"], cwd=tmp_path, check=False, **typed)
    assert "Put your code here." in ran.stdout


async def test_a_locked_agent_starts_again_for_a_new_variable_and_offers_no_watch(tmp_path):
    flags = ["--port=0", "--api-key=the-studios-test-key", f"--agents={json.dumps(AGENTS)}"]
    with running("serve", *flags, env=CLERK) as keyed:
        url = f"{keyed.wait_ready().http}/#key=the-studios-test-key"
        async with visiting(url, *devices(tmp_path)) as page:
            await page.get_by_role("combobox", name="Agent").select_option("hotel")
            await start(page)
            await expect(page.locator(".turn.assistant").last).to_contain_text("Hello there.")
            await expect(page.get_by_label("Watch for")).to_be_hidden()
            await page.get_by_label("guest").fill("friend")
            await expect(page.locator(".turn.assistant").last).to_contain_text("Hello friend.")
            await expect(page.locator("#applied")).to_have_text("In force")


@pytest.mark.slow
async def test_the_main_flow_works_in_firefox(server, tmp_path):
    async with firefox(server.http, tmp_path) as page:
        await page.click("#add-tool")
        await page.click("#start")
        await page.until("#status", "Live")
        await page.until("#log li", "input_audio_buffer.speech_started")  # its microphone's tone
        await page.click("#mute")
        await page.until(".turn.assistant", "A tone of")
        await page.submit("#message", 'get_weather{"city": "Oslo"}')
        await page.until(".turn form input")
        await page.submit(".turn form input", "Snow.")
        await page.until(".turn.assistant", "Snow.")
        await page.submit("#query", "Tell me when it is red")
        await page.until("#requests li", "Is it red")
        await page.until("#score", ".00")
        await page.submit("#prompt", "a blue ball")
        await page.until("#blend-prompt", "a blue ball")
        await page.click("#end")
        await page.until("#status", "Ready")
