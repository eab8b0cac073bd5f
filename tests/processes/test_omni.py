"""The real server with a tiny random-weight Qwen3-Omni, whose talker draws no lots."""

import asyncio
import base64
import json

import numpy as np
import pytest

from antiphon_engine.media.pcm import Resampler, from_bytes
from tests.support import omni
from tests.support.media import b64, encoded, photograph, silence, speech
from tests.support.scripted import WEATHER
from tests.support.servers import calling, running, words_of

pytestmark = pytest.mark.slow

QUESTION = "What is the weather like today?"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return omni.checkpoint(tmp_path_factory.mktemp("omni"), talker_do_sample=False)


@pytest.fixture(scope="module")
def started(folder):
    flags = [f"--model={folder}", "--asr=openai/whisper-tiny", "--device=cpu"]
    with running("serve", "--port=0", *flags) as server:
        yield server.wait_ready()
        assert "Traceback" not in server.errors(), server.errors()


@pytest.fixture
def server(started):
    yield started
    started.wait_idle()


async def test_a_picture_and_a_recording_get_the_librarys_text_and_sound(server, folder):
    cat, pcm = photograph("chelsea"), speech(QUESTION)
    resampler, reference = Resampler(24_000, 16_000), omni.Reference(folder)
    heard = np.concatenate([resampler.convert(from_bytes(pcm, "audio/pcm")), resampler.flush()])
    how = {"speaker": "Chelsie", "talker_do_sample": False, "talker_max_new_tokens": 41}
    # The server drops a reply's leading space, and the library's talker would be given it.
    for asked in "Well?", "Go on", "And this", "Why not!", "Say it.", "1 + 1", "How so":
        turns = [("system", "Be brief."), ("user", cat, heard, asked)]
        text, sound = reference.reply(turns, 8, **how)
        if not text[0].isspace():
            break
    async with calling(server) as call:
        await call.update(instructions="Be brief.", audio={"output": {"voice": "chelsie"}})
        picture = {"type": "input_image", "image_url": b64(encoded(cat, "PNG"))}
        await call.write(asked, picture, {"type": "input_audio", "audio": b64(pcm)})
        await call.send("response.create", response={"max_output_tokens": 8})
        words = words_of(await call.response())
    ours = from_bytes(
        b"".join(base64.b64decode(each["delta"]) for each in call.of("output_audio.delta")),
        "audio/pcm",
    )
    assert words == text and len(sound) > 8 * 1_920
    np.testing.assert_allclose(ours[: len(sound)], sound, atol=1e-4, rtol=0)  # 16 bits


async def test_a_spoken_turn_is_heard_in_its_draft_and_read_as_words_by_the_next_engine(server):
    async def prompt_tokens(call):
        """Of the conversation so far, which this leaves as it is."""
        aside = {"conversation": "none", "output_modalities": ["text"], "max_output_tokens": 1}
        await call.send("response.create", response=aside)
        return (await call.response())["usage"]["input_tokens"]

    async with calling(server) as call, calling(server) as typed:
        heard = {"transcription": {"model": "whisper-1"}}
        await call.update(timings=True, max_output_tokens=4, audio={"input": heard})
        await call.stream(speech(QUESTION) + silence(0.3))
        await call.update()
        server.wait_for(lambda ready: ready.json()["engine_tasks"])
        await asyncio.sleep(5)
        await call.stream(silence(1))
        reply = await call.response()
        transcript = call.of("transcription.completed")[0]["transcript"]
        assert "weather" in transcript and call.of("response.timings")[0]["drafted"]
        assert call.of("output_audio.delta") and words_of(reply)

        await call.send("conversation.item.delete", item_id=reply["output"][0]["id"])
        await typed.write(transcript)
        as_words = await prompt_tokens(typed)
        assert await prompt_tokens(call) == reply["usage"]["input_tokens"] != as_words

        server.engine.kill()
        server.wait_for(lambda ready: ready.status_code != 200)
        await asyncio.to_thread(server.wait_ready)
        assert await prompt_tokens(call) == as_words


async def test_sound_begins_before_the_text_ends_and_can_be_cancelled(server):
    async with calling(server) as call:
        await call.write("Hello.")
        await call.send("response.create", response={"max_output_tokens": 60})
        await call.until("response.output_audio.delta")
        await call.send("response.cancel")
        reply = await call.response()
        assert reply["status"] == "cancelled" and 0 < reply["usage"]["output_tokens"] < 30
        assert await call.ask("Again.", max_output_tokens=4)


async def test_a_tool_is_called(server):
    units = {"type": "object", "properties": {"unit": {"enum": ["C", "F"]}}, "required": ["unit"]}
    tool = WEATHER | {"parameters": units | {"additionalProperties": False}}
    async with calling(server) as call:
        await call.update(tools=[tool], tool_choice="required", parallel_tool_calls=False)
        await call.write("Is it cold?", {"type": "input_audio", "audio": b64(speech(QUESTION))})
        await call.send("response.create")
        [use] = (await call.response())["output"]
        assert use["name"] == "get_weather" and json.loads(use["arguments"])["unit"] in "CF"
        output = {"type": "function_call_output", "call_id": use["call_id"], "output": "3"}
        await call.send("conversation.item.create", item=output)
        await call.send("response.create", response={"tool_choice": "auto", "max_output_tokens": 3})
        assert words_of(await call.response()) and call.of("output_audio.delta")


async def test_the_gate_scores_a_frame(server):
    async with calling(server) as call:
        await call.update(watch={"query": "Tell me when you see a cat.", "threshold": 1.0})
        await call.send("input_video_buffer.append", image=b64(encoded(photograph("chelsea"))))
        assert 0 < (await call.until("watch.decision"))["score"] < 1


def test_the_speakers_are_the_voices_of_scripted_speech(server):
    def said(voice, **more):
        body = {"input": "Tea.", "voice": voice, "response_format": "pcm", **more}
        return server.post("/v1/audio/speech", body).raise_for_status().content

    assert server.get("/v1/audio/voices").json()["voices"][:3] == ["ethan", "aiden", "chelsie"]
    assert (aiden := said("aiden")) == said("Aiden") != said("ethan")
    assert len(said("aiden", speed=2.0)) == pytest.approx(len(aiden) / 2, rel=0.1)
