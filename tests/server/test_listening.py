"""Semantic turns, telephones, transcription sessions, languages and voices."""

import base64
import json

import numpy as np
import pytest

from antiphon_engine.backends.common.hub import voice_file
from antiphon_engine.media.pcm import Resampler, from_bytes, to_bytes
from tests.support.media import silence, speech
from tests.support.servers import SMALL_MODELS, calling, running, words_of

COMPLETED = "conversation.item.input_audio_transcription.completed"
SEMANTIC = {"transcription": {"model": "any"}, "turn_detection": {"type": "semantic_vad"}}


def converted(data, source, target):
    """Each is an encoding and a rate."""
    return to_bytes(Resampler(source[1], target[1]).convert(from_bytes(data, source[0])), target[0])


def sound_of(call):
    return b"".join(base64.b64decode(event["delta"]) for event in call.of("output_audio.delta"))


async def heard(call, data):
    await call.stream(data)
    await call.send("input_audio_buffer.commit")
    return await call.until(COMPLETED)


async def test_semantic_turns_wait_through_a_hesitation_and_end_a_question_early(server):
    async with calling(server) as call:
        vad = {"type": "semantic_vad", "create_response": False}
        await call.update(audio={"input": {**SEMANTIC, "turn_detection": vad}})
        await call.stream(
            speech("I'd like to, um") + silence(1.5) + speech("order a pizza.") + silence(1.2)
        )
        assert {"like", "pizza"} <= set(
            (await call.until(COMPLETED))["transcript"].strip(".").split()
        )
    ends = []
    for kind in ("semantic_vad", "server_vad"):
        async with calling(server) as call:
            await call.update(audio={"input": {"turn_detection": {**vad, "type": kind}}})
            await call.stream(speech("What is the capital of France?") + silence(1))
            ends.append((await call.until("input_audio_buffer.speech_stopped"))["audio_end_ms"])
    assert ends[1] - ends[0] >= 200


async def test_a_backchannel_leaves_a_reply_running_and_an_objection_ends_it(server):
    async with calling(server) as call:
        await call.update(
            instructions="Write at least three hundred words.", audio={"input": SEMANTIC}
        )
        await call.write("Tell me a long story about a fox.")
        await call.send("response.create")
        await call.until("response.output_audio.delta")
        for words in ["[[mˈhm]]", "Uh-huh.", "Mhm.", "Okay."]:  # the first is "mm-hm", as phonemes
            await call.stream(speech(words) + silence(4.2))
            await call.update()
            assert not call.of("speech_started") and not call.of("response.done"), words
        await call.stream(speech("No, stop.") + silence(1.2))
        assert (await call.response())["status_details"]["reason"] == "turn_detected"
        assert "stop" in (await call.until(COMPLETED))["transcript"]


@pytest.mark.slow
async def test_unclear_human_speech_still_interrupts(server, recordings):
    for recording in [each for each in recordings if each.words.endswith("of clubs")]:
        async with calling(server) as call:
            await call.update(
                instructions="Write at least three hundred words.", audio={"input": SEMANTIC}
            )
            await call.write("Tell me a long story about a fox.")
            await call.send("response.create")
            await call.until("response.output_audio.delta")
            await call.stream(recording.pcm + silence(1.2))
            await call.update()
            assert call.of("speech_started"), recording.words


@pytest.mark.parametrize("laws", [("audio/pcmu", "audio/pcma"), ("audio/pcma", "audio/pcmu")])
async def test_a_telephone_call(server, plain_whisper, laws):
    async with calling(server) as call:
        audio = {"input": {"format": {"type": laws[0]}}, "output": {"format": {"type": laws[1]}}}
        await call.update(audio=audio, max_output_tokens=12)
        pcm = silence(1) + speech("What is the capital of France?") + silence(1)
        await call.stream(converted(pcm, ("audio/pcm", 24_000), (laws[0], 8_000)), piece=160)
        assert "Paris" in words_of(await call.response())
        assert call.of("speech_started")[0]["audio_start_ms"] == pytest.approx(750, abs=100)
    assert "France" in plain_whisper.transcribe(
        converted(sound_of(call), (laws[1], 8_000), ("audio/pcm", 24_000))
    )


@pytest.mark.slow
async def test_word_errors_over_a_telephone_match_plain_whisper(server, recordings, plain_whisper):
    wide, narrow = ("audio/pcm", 24_000), ("audio/pcmu", 8_000)
    calls = [converted(silence(0.3) + each.pcm + silence(0.1), wide, narrow) for each in recordings]
    async with calling(server) as call:
        await call.update(
            audio={"input": {**SEMANTIC, "turn_detection": None, "format": "g711_ulaw"}}
        )
        ours = [(await heard(call, data))["transcript"] for data in calls]
    plain = [plain_whisper.transcribe(converted(data, narrow, wide)) for data in calls]
    words = [each.words for each in recordings]
    errors, plain_errors = (plain_whisper.word_errors(words, each) for each in (ours, plain))
    print(f"Word errors through µ-law: {errors:.1%}; plain Whisper: {plain_errors:.1%}")
    assert errors <= plain_errors + 0.01, list(zip(ours, plain, strict=True))


@pytest.mark.slow
async def test_a_transcription_session_streams_words_while_they_are_spoken(
    server, recordings, plain_whisper
):
    recording = max(recordings, key=lambda each: each.seconds)
    async with calling(server, "?intent=transcription") as call:
        assert (await call.until("session.created"))["session"]["type"] == "transcription"
        await call.stream(recording.pcm + silence(0.7), pace=0.1)
        transcript = (await call.until(COMPLETED))["transcript"]
    kinds = [event["type"].rpartition(".")[2] for event in call.events]
    assert kinds[: kinds.index("speech_stopped")].count("delta") >= 2
    assert "".join(event["delta"] for event in call.of("delta")) == transcript
    plain = plain_whisper.transcribe(recording.pcm)
    assert plain_whisper.word_errors([plain], [transcript]) <= 0.2, (plain, transcript)


async def test_the_language_is_detected_and_keywords_are_leaned_towards(server, spanish):
    async with calling(server) as call:
        await call.update(audio={"input": {**SEMANTIC, "turn_detection": None}})
        event = await heard(call, spanish)
        assert event["languages"] == [{"code": "es"}] and "quiero" in event["transcript"].lower()
        request = speech("Please put me through to the people at Xylotek.")
        event = await heard(call, request)
        assert event["languages"] == [{"code": "en"}] and "Xylotek" not in event["transcript"]
        for hints in [
            {"keywords": ["Xylotek"]},
            {"keywords": None, "prompt": "A call to Xylotek."},
        ]:
            await call.update(audio={"input": {"transcription": hints}})
            assert "Xylotek" in (await heard(call, request))["transcript"]


def pitch(pcm):
    """The median of the strongest period of the loud stretches, in hertz."""
    frames = from_bytes(pcm[: len(pcm) // 2400 * 2400], "audio/pcm").reshape(-1, 1200)
    loud = frames[frames.std(axis=1) > frames.std()]
    likeness = np.fft.irfft(np.abs(np.fft.rfft(loud, 2400)) ** 2)[:, 60:400]
    return 24_000 / np.median(60 + likeness.argmax(axis=1))


@pytest.mark.slow
async def test_voices_and_speed(server):
    sounds = []
    for output in [{"voice": "alloy"}, {"voice": "ash"}, {"voice": "alloy", "speed": 0.5}]:
        async with calling(server) as call:
            await call.update(audio={"output": output})
            await call.ask(
                "What is the capital of France?", output_modalities=["audio"], max_output_tokens=8
            )
            sounds.append(sound_of(call))
    assert pitch(sounds[0]) > 1.4 * pitch(sounds[1])
    assert len(sounds[2]) > 1.4 * len(sounds[0])


@pytest.mark.slow
async def test_the_voice_follows_the_language(tmp_path, spanish):
    # No Spanish voice is needed: the deep one is relabelled, and known by its pitch.
    deep, file = voice_file("en_US-john-medium"), tmp_path / "spanish.onnx"
    file.symlink_to(deep)
    settings = json.loads(deep.with_suffix(".onnx.json").read_bytes()) | {
        "language": {"family": "es"}
    }
    file.with_suffix(".onnx.json").write_text(json.dumps(settings))
    voices, pitches = ["--voice", "en_US-ljspeech-medium", file], []
    with running("serve", "--port=0", *SMALL_MODELS[:2], *voices) as server:
        async with calling(server.wait_ready()) as call:
            await call.update(
                audio={"input": {**SEMANTIC, "turn_detection": None}}, max_output_tokens=10
            )
            for pcm in [spanish, speech("Please tell me about the capital of France.")]:
                call.events.clear()
                await heard(call, pcm)
                await call.send("response.create")
                await call.response()
                pitches.append(pitch(sound_of(call)))
    assert pitches[1] > 1.4 * pitches[0]
