"""A real gateway and engine process, with the parrot for their models."""

import asyncio
import base64
import sys

import pytest
from PIL import Image

from antiphon_engine.media.pcm import from_bytes
from antiphon_engine.media.sound_files import decode_sound
from antiphon_protocol import limits
from tests.faults.samples import PICTURES, scene, sound, video
from tests.support.media import b64, encoded, silence
from tests.support.parrot import PARROT, tone
from tests.support.servers import calling, running

IMPATIENT = (
    "from antiphon_protocol import limits; limits.SLOW_READER_SECONDS = 2;"
    "from antiphon_gateway.cli.main import main; main()"
)


@pytest.fixture(scope="module")
def started():
    command = [sys.executable, "-c", IMPATIENT]
    with running("serve", "--port=0", command=command, env=PARROT) as server:
        yield server
        assert "Traceback" not in server.errors()


@pytest.fixture
def server(started):
    return started.wait_ready()


@pytest.mark.parametrize("head", ["", "data:video/webm;codecs=vp8,opus;base64,"])
def test_a_chat_takes_ordinary_files_as_base64_or_data_urls(server, head):
    def spelt(data):
        return head + base64.encodebytes(data).decode()

    content = [
        {"type": "image_url", "image_url": {"url": spelt(PICTURES["MPO"])}},
        {"type": "video_url", "video_url": {"url": spelt(video({0: scene()}, "webm"))}},
        {
            "type": "input_audio",
            "input_audio": {"data": spelt(sound("ipod", "aac", 44_100, "stereo"))},
        },
    ]
    reply = server.post(
        "/v1/chat/completions", {"messages": [{"role": "user", "content": content}]}
    )
    assert reply.status_code == 200, reply.text
    assert (
        reply.json()["choices"][0]["message"]["content"] == "picture picture A tone of 1 seconds."
    )


@pytest.mark.parametrize("streamed", [{}, {"stream_format": "audio"}])
@pytest.mark.parametrize("format", ["mp3", "opus", "aac", "flac", "wav", "pcm"])
def test_nothing_to_say_gives_a_short_silent_file(server, format, streamed):
    body = {"input": "😀🎉", "response_format": format} | streamed
    data = server.post("/v1/audio/speech", body).raise_for_status().content
    pieces = [from_bytes(data, "audio/pcm")] if format == "pcm" else [*decode_sound(data, 24_000)]
    assert 0.2 < sum(map(len, pieces)) / 24_000 < 0.5
    assert max(abs(each).max() for each in pieces) < 0.001


@pytest.mark.parametrize("streamed", [{}, {"stream_format": "audio"}, {"stream_format": "sse"}])
def test_a_text_that_no_voice_can_read_is_refused(server, streamed):
    reply = server.post("/v1/audio/speech", {"input": "今日は3月です。"} | streamed)
    error = reply.json()["error"]
    assert (reply.status_code, error["code"], error["param"]) == (
        400,
        "unsupported_language",
        "input",
    )


async def test_a_full_size_photograph_is_taken_and_one_past_the_limit_is_told_why(server):
    def part(data):
        return {"type": "input_image", "image_url": f"data:image/jpeg;base64,{b64(data)}"}

    photograph = encoded(Image.effect_noise((4032, 3024), 20), quality=90)
    assert len(photograph) > 4 * limits.MIB
    async with calling(server) as call:
        assert await call.ask("Look.", part(photograph)) == "picture Look."
        await call.write("And this.", part(photograph.ljust(limits.MEDIA_BYTES + 1, b"\0")))
        error = (await call.until("error"))["error"]
        assert f"the limit is {limits.MEDIA_BYTES}" in error["message"]
        assert error["param"] == "item.content[0].image_url"


async def test_a_client_that_reads_none_of_a_long_reply_is_dropped_and_harms_no_other(server):
    async with calling(server, max_queue=1) as deaf, calling(server) as other:
        await deaf.write("Word after word. " * 1_000)
        await deaf.send("response.create", response={"max_output_tokens": 3_000})
        await deaf.until("response.output_audio.delta")
        assert await other.ask("Hello.") == "Hello."
        await other.socket.close()
        await asyncio.to_thread(server.wait_idle, 25)


@pytest.mark.parametrize("politely", [True, False])
async def test_audio_in_flight_does_not_revive_a_closed_session(server, politely):
    async with calling(server) as call:
        await call.write("Go on for ever.")
        await call.send("response.create")
        await call.until("response.output_audio.delta")
        await call.stream((tone(1) + silence(0.7)) * 5 + tone(1), piece=48_000)
        if politely:
            await call.send("session.close")
        await call.send("input_audio_buffer.append", audio=b64(tone(1)))
        if not politely:
            call.socket.transport.abort()
    await asyncio.to_thread(server.wait_idle, 25)
    async with calling(server) as call:  # by its answer, the engine has read all that came before
        assert await call.ask("Hello.") == "Hello."
    await asyncio.to_thread(server.wait_idle, 25)


async def test_an_engine_that_dies_in_mid_reply_ends_the_response_and_the_readiness(server):
    async with calling(server) as call:
        await call.write("Go on for ever.")
        await call.send("response.create")
        await call.until("response.output_audio.delta")
        server.engine.kill()
        assert (await call.response())["status_details"]["error"]["code"] == "engine_unavailable"
        assert (server.get("/ready").status_code, server.get("/health").status_code) == (503, 200)
