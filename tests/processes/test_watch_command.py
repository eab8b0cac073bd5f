"""`antiphon watch` with several cameras and requests, against an engine that looks out for red."""

import asyncio
import contextlib
import json
import shutil
import socket
import subprocess

import av
import openai
import pytest
from PIL import Image

import antiphon_client
from antiphon_client import Alert, Trouble
from antiphon_client._webhook import Webhook
from antiphon_protocol.server_events import WatchDecision
from tests.support.media import b64, clip, encoded
from tests.support.servers import antiphon, calling
from tests.support.upstream import upstream

RED = "Tell me when you see red."


@pytest.fixture(scope="module")
def server(gateway):
    with gateway() as server:
        yield server.wait_ready()


def video(path, *colours):
    path.write_bytes(clip([Image.new("RGB", (64, 48), each) for each in colours], rate=1))
    return path


def records(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_more_cameras_than_the_engine_holds_calls_each_get_their_requests(server, tmp_path):
    tables = [
        f"[cameras.c{number}]\nsource = '{video(tmp_path / f'{number}.mp4', 'black', 'red')}'\n"
        f"requests = ['{RED}', {{ id = 'own', question = 'Is it red?' }}]"
        for number in range(6)
    ]
    (config := tmp_path / "cameras.toml").write_text("\n".join(tables))
    result = antiphon("watch", "--config", config, "--url", server.url, "--jsonl", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    told = {
        (each["camera"], each["request_id"], each["request"]) for each in records(tmp_path / "out")
    }
    assert told == {
        (f"c{n}", *each) for n in range(6) for each in [("1", RED), ("own", "Is it red?")]
    }
    assert "c5  1: Watching for a yes to 'Is it red in this image?'" in result.stdout


def test_an_alert_is_saved_as_a_picture_and_a_clip(server, tmp_path):
    source = video(tmp_path / "a b.mp4", *["black"] * 8, "red", *["black"] * 8)
    flags = ["--url", server.url, "--save", tmp_path / "new/alerts", "--jsonl", tmp_path / "out"]
    assert antiphon("watch", source, *flags, RED).returncode == 0
    (alert,) = records(tmp_path / "out")
    assert Image.open(alert["picture"]).getpixel((0, 0))[0] > 200
    with av.open(alert["clip"]) as saved:
        frames = [(round(f.time), f.to_image().getpixel((0, 0))[0] > 200) for f in saved.decode()]
    assert frames == [(second, second == 5) for second in range(12)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Tell me when the bell rings"], "can't be seen in a picture"),
        ([RED, "What is that?"], "doesn't ask me to watch"),
        ([], "Give a REQUEST"),
        ([RED, "--webhok", "x"], "did you mean --webhook?"),
    ],
)
def test_what_cannot_be_watched_ends_it_with_the_cause(server, tmp_path, arguments, cause):
    result = antiphon("watch", video(tmp_path / "a.mp4", "red"), *arguments, "--url", server.url)
    assert result.returncode == 2 and cause in result.stderr


@pytest.mark.parametrize("secret", ["plain words", "whsec_c2VjcmV0"])
async def test_openais_sdk_verifies_the_signature(secret):
    headers = Webhook("http://127.0.0.1:1", print, secret)._signature("msg_1", b'{"a": 1}')
    verify = openai.OpenAI(api_key="unused").webhooks.verify_signature
    verify(b'{"a": 1}', headers, secret=secret)
    with pytest.raises(openai.InvalidWebhookSignatureError):
        verify(b'{"a": 2}', headers, secret=secret)


async def test_a_session_that_only_watches_takes_no_sound(server):
    async with calling(server, "?intent=watch") as call:
        await call.send("input_audio_buffer.append", audio=b64(bytes(960)))
        assert "intent=watch" in (await call.until("error"))["error"]["message"]


async def test_a_spoken_watch_needs_only_a_camera(server):
    async with calling(server) as call:
        await call.update(output_modalities=["text"])
        await call.send("input_video_buffer.append", image=b64(encoded(Image.new("RGB", (9, 9)))))
        await call.update()
        assert await call.ask(RED) == "Okay, I'm watching."
        red = b64(encoded(Image.new("RGB", (9, 9), "red")))
        await call.send("input_video_buffer.append", image=red)
        assert (await call.response())["metadata"]["antiphon_watch"] == "gate"
        assert not call.of("watch.decision") + call.of("watch.requests")


@contextlib.contextmanager
def rtsp_camera(folder, port, colour):
    off = "".join(f"{each}: no\n" for each in ("rtmp", "hls", "webrtc", "srt"))
    source = f"-re -f lavfi -i color={colour}:s=64x48:r=10 -c:v libx264 -g 5 -tune zerolatency"
    publish = f"ffmpeg -v error {source} -f rtsp -rtsp_transport tcp rtsp://127.0.0.1:{port}/door"
    (config := folder / "mediamtx.yml").write_text(
        f"{off}rtspAddress: 127.0.0.1:{port}\nrtspTransports: [tcp]\n"
        f"paths:\n  door:\n    runOnInit: {publish}\n"
    )
    with subprocess.Popen(
        ["mediamtx", config], stdout=subprocess.PIPE, text=True, cwd=folder
    ) as it:
        try:
            next(line for line in it.stdout if "is publishing" in line)
            yield
        finally:
            it.terminate()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs mediamtx and ffmpeg")
async def test_an_rtsp_camera_that_drops_and_comes_back_is_watched_again(server, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, told = free.getsockname()[1], []
    with contextlib.ExitStack() as camera:
        camera.enter_context(rtsp_camera(tmp_path, port, "black"))
        watch = antiphon_client.watch(f"rtsp://127.0.0.1:{port}/door", RED, url=server.url)
        async with contextlib.aclosing(watch) as news, asyncio.timeout(60):
            async for each in news:
                if isinstance(each, WatchDecision) and not told:
                    camera.close()
                elif isinstance(each, Trouble | Alert):
                    told.append(getattr(each, "kind", "alert"))
                    if told == ["source_lost"]:
                        camera.enter_context(rtsp_camera(tmp_path, port, "red"))
                    elif isinstance(each, Alert):
                        break
    assert told == ["source_lost", "source_back", "alert"]


def test_the_command_signs_what_it_posts(server, tmp_path):
    with upstream() as hook:
        hook.answer = lambda *_: (200, {})
        flags = ["--url", server.url, "--webhook", hook.url, "--webhook-secret", "s"]
        assert antiphon("watch", video(tmp_path / "a.mp4", "red"), RED, *flags).returncode == 0
    assert hook.headers["webhook-signature"].startswith("v1,")
