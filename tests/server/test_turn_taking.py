"""Echo, coughs and pauses, with real models."""

from pathlib import Path

import numpy as np
import pytest

from antiphon_bench.acoustics import Acoustics
from antiphon_bench.plan import Server
from antiphon_bench.speech import utterance
from antiphon_client.internal.files import read_audio
from antiphon_engine.media.pcm import from_bytes, to_bytes
from antiphon_studies.over_reply import over_reply
from tests.support.media import silence, speech
from tests.support.servers import calling, words_of

COMPLETED = "conversation.item.input_audio_transcription.completed"
SOUNDS = Path("/usr/share/scratch/Media/Sounds")
needs_sounds = pytest.mark.skipif(not SOUNDS.exists(), reason="needs Debian's scratch")


def sound(name):
    return read_audio(str(SOUNDS / name))


def trimmed(text):
    said = utterance(silence(0.3) + speech(text), text)
    return said.pcm[2 * round(said.onset * 24_000) :]


async def semantic_turns(server, pcm, asked=None):
    """Returns when each turn ended, in seconds."""
    async with calling(server) as call:
        vad = {"type": "semantic_vad", "create_response": False}
        await call.update(audio={"input": {"turn_detection": vad}})
        if asked:
            part = {"type": "output_text", "text": asked}
            item = {"type": "message", "role": "assistant", "content": [part]}
            await call.send("conversation.item.create", item=item)
        await call.stream(pcm + silence(4.2))
        await call.update()
        return [event["audio_end_ms"] / 1000 for event in call.of("speech_stopped")]


@pytest.mark.parametrize(
    ("detection", "telephone"),
    [("server_vad", False), pytest.param("semantic_vad", True, marks=pytest.mark.slow)],
)
async def test_a_reply_plays_to_its_end_through_its_own_echo(server, detection, telephone):
    room = Acoustics(0.2, 200, telephone=telephone)
    trial = await over_reply(Server(server.url), detection, None, room, tokens=10)
    assert not trial.stopped and len(trial.of("response.created")) == 1


async def test_speech_over_the_echo_is_heard_without_it(server, recordings):
    said = next(each for each in recordings if "forward" in each.words)
    trial = await over_reply(Server(server.url), "server_vad", said, Acoustics(0.1, 120))
    assert trial.seconds_to_stop > 0 and trial.words.lower().startswith("go forward")


@needs_sounds
@pytest.mark.parametrize("name", ["Cough-male.wav", "Laugh-female.wav", "Sneeze-male.wav"])
async def test_a_cough_after_a_question_makes_no_words_and_loses_no_answer(server, name):
    async with calling(server) as call:
        await call.update(max_output_tokens=12, audio={"input": {"transcription": {}}})
        question = speech("What is the capital of France?")
        await call.stream(question + silence(0.6) + sound(f"Human/{name}") + silence(1))
        while (response := await call.response())["status"] == "cancelled":
            pass
        await call.update()
    assert "Paris" in words_of(response)
    assert not any(event["transcript"] for event in call.of(COMPLETED)[1:])


@needs_sounds
async def test_a_reply_that_a_cough_stopped_goes_on_from_where_it_was_heard(server):
    async with calling(server) as call:
        await call.update(instructions="Write at length.", max_output_tokens=60)
        await call.write("Tell me a long story about a fox.")
        await call.send("response.create")
        item = (await call.until("response.output_audio.delta"))["item_id"]
        await call.stream(sound("Human/Cough-male.wav"))
        await call.until("input_audio_buffer.speech_started")
        await call.send(
            "conversation.item.truncate", item_id=item, content_index=0, audio_end_ms=600
        )
        await call.send("conversation.item.retrieve", item_id=item)
        heard = (await call.until("conversation.item.retrieved"))["item"]["content"][0][
            "transcript"
        ]
        await call.stream(silence(1))
        await call.until("response.created")
        rest = words_of(await call.response())
    assert heard and len(rest.split()) > 10 and not rest.startswith(heard), (heard, rest)


@pytest.mark.parametrize("words", ["No.", "Huh?", "Mom?", "B."])
async def test_one_word_over_a_reply_is_a_turn(server, words):
    async with calling(server) as call:
        vad = {"type": "semantic_vad", "create_response": False}
        await call.update(instructions="Write at length.", audio={"input": {"turn_detection": vad}})
        await call.write("Tell me a long story about a fox.")
        await call.send("response.create")
        await call.until("response.output_audio.delta")
        await call.stream(speech(words) + silence(4.2))
        await call.update()
        assert call.of("speech_started") and call.of("input_audio_buffer.committed")


async def test_a_dictated_number_is_one_turn(server):
    groups = [
        trimmed(each) for each in ("Nine one seven,", "five four six,", "two oh eight three.")
    ]
    ends = await semantic_turns(server, silence(0.8).join(groups), "What is your phone number?")
    assert len(ends) == 1


@pytest.mark.parametrize("words", ["What is it made of?", "Who am I?", "I'll take plan A."])
async def test_a_finished_turn_does_not_wait_for_its_last_word(server, words):
    (end,) = await semantic_turns(server, pcm := trimmed(words))
    assert end - len(pcm) / 48_000 < 1.0


async def test_a_turn_ends_with_the_callers_words_though_others_talk_on(server, recordings):
    others = from_bytes(b"".join(each.pcm for each in recordings[:2]), "audio/pcm")
    room = others * 0.003 / others.std()
    question = from_bytes(speech("What is the capital of France?"), "audio/pcm")
    room[: len(question)] += question * 0.09 / np.std(question)
    async with calling(server) as call:
        await call.update(output_modalities=["text"], max_output_tokens=12)
        await call.stream(to_bytes(room))
        assert "Paris" in words_of(await call.response())
    (stop,) = call.of("speech_stopped")
    assert stop["audio_end_ms"] < len(question) / 24 + 800
