"""Steering with the trained test pipeline, beside the default models."""

import asyncio
import base64
import io
import json
import subprocess

import numpy as np
import pytest
from PIL import Image
from playwright.async_api import expect

from tests.support.browser import chromium, devices, program, visiting
from tests.support.media import b64, encoded, frames_of, photograph, silence, sound_file, speech
from tests.support.servers import antiphon, calling, running
from tests.support.video_socket import filming

pytestmark = pytest.mark.slow

PLAY = """async ([pieces, how]) => {
    const parts = pieces.map(text => Uint8Array.from(atob(text), c => c.charCodeAt(0)))
    const video = document.body.appendChild(document.createElement('video'))
    const next = (target, name) => new Promise((resolve, reject) => {
        target.addEventListener(name, resolve, {once: true})
        video.onerror = () => reject(video.error.message)
    })
    const source = how === 'file' ? new Blob(parts, {type: 'video/mp4'}) : new MediaSource()
    Object.assign(video, {muted: true, src: URL.createObjectURL(source)})
    if (how === 'stream') {
        await next(source, 'sourceopen')
        const buffer = source.addSourceBuffer('video/mp4; codecs="avc1.42E01E"')
        for (const part of parts) {
            buffer.appendBuffer(part)
            await next(buffer, 'updateend')
        }
        source.endOfStream()
    }
    await Promise.all([next(video, 'ended'), video.play()])
    return [video.duration, video.videoWidth]
}"""
SHOWN_BLUENESS = """() => {
    const canvas = new OffscreenCanvas(64, 64).getContext('2d')
    canvas.drawImage(document.querySelector('#generated'), 0, 0)
    const sum = channel => canvas.getImageData(0, 0, 64, 64).data
        .reduce((total, level, at) => total + (at % 4 === channel && level > 80 ? level : 0), 1)
    return sum(2) / (sum(0) + sum(2))
}"""


@pytest.fixture(scope="module")
def server(tiny_diffusion):
    flags = [f"--diffusion={tiny_diffusion}", "--delegation-kind=router"]
    with running("serve", "--port=0", *flags) as server:
        yield server.wait_ready()
        server.wait_idle()
        assert "Traceback" not in server.errors(), server.errors()


def blueness(pixels):
    """Of the shape: near 0 for red, and near 1 for blue."""
    red, _, blue = pixels[pixels.max(axis=-1) > 80].mean(axis=0)
    return blue / (red + blue)


def check_red_to_blue(data, first):
    """`first` is the chunk at which the blend starts."""
    frames = frames_of(data)
    ends = [blueness(frames[33 * chunk - 1]) for chunk in range(first, first + 4)]
    changes = np.abs(np.diff(frames, axis=0)).mean(axis=(1, 2, 3))
    edges, inside = changes[32::33], np.delete(changes, np.s_[32::33])
    print(
        f"Blue {np.round(ends, 2)}; change {edges.max():.2f} at an edge, {inside.max():.2f} inside"
    )
    assert ends[0] < 0.2 and ends[-1] > 0.8 and min(np.diff(ends)) > 0.1
    assert edges.max() <= inside.max()


@pytest.mark.parametrize("seed", range(5))
async def test_red_blends_to_blue_over_three_chunks_with_no_jump(server, seed):
    async with filming(server, prompt="a red ball", seed=seed, num_frames=33 * 7) as video:
        await video.until("video.chunk_metadata")
        await video.steer("blue", "a blue ball")
        await video.until("session.done")
    (first,) = [at for at, chunk in enumerate(video.chunks) if chunk["started_event_ids"]]
    assert video.chunks[first + 2]["completed_event_ids"] == ["blue"]
    assert len(frames_of(video.data)) == 33 * 7
    check_red_to_blue(video.data, first)


async def test_a_spoken_turn_steers_and_is_answered_too(server):
    async with calling(server) as call:
        await call.send("output_video.start", prompt="a red ball", follow_speech=True)
        await call.until("output_video.chunk")
        await call.stream(speech("A blue ball.") + silence(1))
        queued = await call.until("output_video.steer.queued")
        while not (await call.until("output_video.chunk"))["completed_event_ids"]:
            pass
        await call.send("output_video.stop")
        assert (await call.until("output_video.done"))["status"] == "stopped"
    chunks = call.of("output_video.chunk")
    (first,) = [each["index"] for each in chunks if queued["event_id"] in each["started_event_ids"]]
    assert queued["event_id"] == call.of("committed")[0]["item_id"] and call.of(
        "output_audio.delta"
    )
    check_red_to_blue(b"".join(base64.b64decode(each["video"]) for each in chunks), first)


def test_talk_steers_by_a_recording(server, tmp_path):
    (wav := tmp_path / "blue.wav").write_bytes(sound_file(speech("Now make it blue, please.")))
    flags = ["--draw", "a red square", "--audio", wav, "--save-video", out := tmp_path / "a.mp4"]
    assert "blue" in antiphon("talk", "--url", server.url, *flags).stdout
    frames = frames_of(out.read_bytes())
    assert blueness(frames[0]) < 0.2 and blueness(frames[-1]) > 0.8


@pytest.mark.parametrize("stopped", [False, True])
async def test_ffprobe_and_chromium_accept_the_stream(server, stopped):
    async with calling(server) as call:
        await call.send(
            "output_video.start", prompt="a ball", fps=60, max_chunks=999 if stopped else 3
        )
        await call.until("output_video.chunk")
        if stopped:
            await call.send("output_video.stop")
        count = 33 * (await call.until("output_video.done"))["chunks"]
    pieces = [each["video"] for each in call.of("output_video.chunk")]
    probe = [
        program("ffprobe"),
        "-v",
        "warning",
        "-count_frames",
        "-show_streams",
        "-of",
        "json",
        "-",
    ]
    data = b"".join(map(base64.b64decode, pieces))
    probed = subprocess.run(probe, input=data, capture_output=True, check=True)
    assert not probed.stderr and json.loads(probed.stdout)["streams"][0]["nb_read_frames"] == str(
        count
    )
    async with chromium() as browser:
        page = await browser.new_page()
        for how in ("file", "stream"):
            assert await page.evaluate(PLAY, [pieces, how]) == [
                pytest.approx(count / 60, abs=0.02),
                64,
            ]


async def test_the_studio_plays_a_video_and_steers_it(server, tmp_path):
    async with visiting(server.http, *devices(tmp_path)) as page:
        await page.get_by_role("button", name="Start").click()
        await page.get_by_label("Video prompt").fill("a" * 70_000)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("prompt")
        await expect(page.locator("#draw")).to_have_text("Draw")
        for prompt, expected in (("a red ball", 0), ("a blue ball", 1)):
            await page.get_by_label("Video prompt").fill(prompt)
            await page.keyboard.press("Enter")
            async with asyncio.timeout(60):
                while abs(await page.evaluate(SHOWN_BLUENESS) - expected) > 0.2:
                    await asyncio.sleep(0.1)
        await expect(page.locator("#blend")).to_have_attribute("value", "3")
        await page.locator("#stop-video").click()
        await expect(page.locator("#generated")).to_have_js_property("ended", True)


def test_it_draws_pictures_of_any_size_and_is_listed(server, tiny_diffusion):
    for prompt, expected in (("a red ball", 0), ("a blue square", 1)):
        (image,) = server.sdk().images.generate(prompt=prompt, size="256x256").data
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(image.b64_json))))
        assert pixels.shape == (256, 256, 3) and blueness(pixels) == pytest.approx(
            expected, abs=0.2
        )
    assert server.sdk().models.list().data[1].id == tiny_diffusion


@pytest.mark.parametrize(
    ("asked", "said"),
    [("Draw a picture of a blue ball.", "the picture"), ("Turn this into a cartoon.", "edited")],
)
async def test_a_watch_delegates_pictures_to_the_servers_own_pipeline(server, asked, said):
    async with calling(server) as call:
        await call.update(watch={"query": "Tell me when you see a rocket."})
        await call.send("input_video_buffer.append", image=b64(encoded(photograph("chelsea"))))
        await call.until("watch.decision")
        await call.ask(asked)
        while len(call.of("watch.delegation")) < 2:
            await call.until("watch.delegation")
    ready = call.of("watch.delegation")[-1]
    assert said in ready["digest"] and ready["media"].startswith("data:image/png;base64,iVBOR")
