import asyncio
import base64
import random
import re

import openai
import pytest

from antiphon_client.internal.files import read_audio
from tests.support.media import b64, noise, silence, speech
from tests.support.servers import calling, check_event, words_of

TRANSCRIBE = {"transcription": {"model": "whisper-1"}}
ONLY_LISTEN = {
    "input": {**TRANSCRIBE, "turn_detection": {"type": "server_vad", "create_response": False}}
}


async def transcripts(server, pcm):
    async with calling(server) as call:
        await call.update(audio=ONLY_LISTEN)
        await call.stream(pcm + silence(1))
        await call.update()
        while len(call.of("transcription.completed")) < len(call.of("committed")):
            await call.until("conversation.item.input_audio_transcription.completed")
        words = {
            event["item_id"]: event["transcript"] for event in call.of("transcription.completed")
        }
        return [words[event["item_id"]] for event in call.of("committed")]


@pytest.mark.slow
async def test_the_openai_sdk_holds_ten_spoken_turns(server, recordings, plain_whisper):
    client = openai.AsyncOpenAI(api_key="unused", base_url=f"{server.http}/v1")
    assert [m.id async for m in client.models.list()] == [
        "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    ]
    said, spoken = [], []
    async with client.realtime.connect(model="gpt-realtime") as connection:
        settings = {"type": "realtime", "audio": {"input": TRANSCRIBE}, "max_output_tokens": 16}
        await connection.session.update(session=settings)
        for recording in [each for each in recordings if each.seconds < 4][:10]:
            await connection.input_audio_buffer.append(audio=b64(recording.pcm + silence(0.7)))
            sound, heard = b"", ""
            async for event in connection:
                check_event(event.to_dict())
                assert event.type != "error", event
                if event.type == "response.output_audio.delta":
                    delta = base64.b64decode(event.delta)
                    assert len(delta) % 2 == 0
                    sound += delta
                elif event.type.endswith("transcription.completed"):
                    heard = event.transcript
                elif event.type == "response.done":
                    break
            assert heard and event.response.usage.output_tokens > 0
            said.append(words_of(event.response.to_dict()))
            spoken.append(sound)
    assert len(said) == 10
    again = [plain_whisper.transcribe(sound) for sound in spoken]
    assert plain_whisper.word_errors(said, again) < 0.25, list(zip(said, again, strict=True))


@pytest.mark.slow
async def test_word_errors_on_human_speech_match_plain_whisper(server, recordings, plain_whisper):
    words = [each.words for each in recordings]
    ours = [" ".join(await transcripts(server, silence(0.3) + each.pcm)) for each in recordings]
    plain = [plain_whisper.transcribe(each.pcm) for each in recordings]
    errors, plain_errors = (plain_whisper.word_errors(words, heard) for heard in (ours, plain))
    print(f"Word errors: {errors:.1%}; plain Whisper: {plain_errors:.1%}")
    assert errors <= min(0.08, plain_errors + 0.01), list(zip(ours, plain, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("written", "pattern"),
    [
        ("Keep the dose < 5 tablets a day.", "less than (5|five)"),
        ("Leave a gap > 4 hours between them.", "greater than (4|four)"),
        ("As everybody knows, 10 - 3 is 7.", "(10|ten),? minus,? (3|three)"),
        ("The walk will take you ~20 minutes.", "approximately (20|twenty)"),
        ("This number ∈ the first set.", "element of"),  # espeak is silent on this one
    ],
)
def test_a_sign_is_heard_in_what_is_spoken(server, written, pattern):
    audio, heard = server.sdk().audio, []
    # The voice varies from run to run, and Whisper mishears some takes.
    for voice in ["ash", "alloy"] * 3:
        sound = audio.speech.create(model="tts-1", voice=voice, input=written).read()
        heard.append(audio.transcriptions.create(model="whisper-1", file=sound).text.lower())
    print(heard)
    assert any(re.search(pattern, each) for each in heard)


async def test_a_lone_no_is_a_turn(server):
    [words] = await transcripts(server, silence(0.5) + speech("No.", length=0.8))
    assert words.lower().strip(".!") == "no"


@pytest.mark.slow
async def test_a_lone_word_that_whisper_doubts_is_not_taken_for_noise(server, recordings):
    [pcm] = [each.pcm[-14_000:] for each in recordings if each.words == "five five"]
    for shift in range(4):
        [words] = await transcripts(server, silence(shift * 0.008) + pcm)
        assert words


@pytest.mark.slow
async def test_every_sentence_of_a_two_minute_monologue_is_heard(server, recordings, plain_whisper):
    sentences = [each for each in recordings if len(each.words.split()) > 7][:5] * 6
    pcm = b"".join(each.pcm[round(each.onset * 24_000) * 2 :] + silence(0.15) for each in sentences)
    assert len(pcm) > 120 * 48_000
    [heard] = await transcripts(server, pcm)
    for phrase in [
        "leisure to consider",
        "young man",
        "rather selfish",
        "more respectable",
        "might even",
    ]:
        assert heard.lower().count(phrase) == 6, heard
    assert plain_whisper.word_errors([" ".join(each.words for each in sentences)], [heard]) <= 0.08


@pytest.mark.parametrize("threshold", [0.5, 0.0])  # at zero, all noise is over the threshold
async def test_silence_and_noise_get_no_reply(server, recordings, threshold):
    async with calling(server) as call:
        vad = {"type": "server_vad", "threshold": threshold}
        await call.update(audio={"input": {**TRANSCRIBE, "turn_detection": vad}})
        await call.stream(
            silence(2) + noise(2, 0.1) + read_audio("/usr/share/sounds/alsa/Noise.wav")
        )
        if not threshold:
            done = await call.until("conversation.item.input_audio_transcription.completed")
            assert done["transcript"] == ""
        await call.update()
        assert not call.of("response.created")
        assert len(call.of("speech_started")) == (0 if threshold else 1)


async def test_a_manual_turn_at_another_rate_and_a_recording_in_an_item(server):
    async with calling(server) as call:
        heard = {"turn_detection": None, "format": {"type": "audio/pcm", "rate": 16_000}}
        await call.update(audio={"input": heard}, max_output_tokens=24, output_modalities=["text"])
        await call.stream(speech("Tell me about bananas.", 16_000))
        await call.send("input_audio_buffer.clear")
        await call.stream(speech("What is the capital of France?", 16_000), piece=961)
        await call.send("input_audio_buffer.commit")
        await call.send("response.create")
        assert "Paris" in words_of(await call.response())
        assert not call.of("speech_started")
        part = {
            "type": "input_audio",
            "audio": b64(speech("What is the capital of Italy?", 16_000)),
        }
        assert "Rome" in await call.ask("", part)


async def test_words_are_captioned_and_read_before_the_speaker_pauses(server):
    words = "I would like to know what the weather is usually like in the north of Spain in winter"
    async with calling(server) as call:
        await call.update(audio={"input": TRANSCRIBE}, max_output_tokens=4)
        await call.stream(speech(words), pace=0.2)
        await call.update()
        assert len(call.of("transcription.delta")) > 1 and not call.of("speech_stopped")
        await call.stream(silence(1))
        usage = (await call.response())["usage"]
        assert "north of Spain" in call.of("transcription.completed")[0]["transcript"]
        assert usage["input_tokens"] - usage["input_token_details"]["cached_tokens"] < 18


async def test_the_servers_instructions_are_read_for_a_caller_who_shares_nothing(server):
    secret = server.post("/v1/realtime/client_secrets", {}).json()["value"]
    async with calling(server, additional_headers={"Authorization": f"Bearer {secret}"}) as call:
        asked = {
            "type": "message",
            "role": "user",
            "content": [{"type": "input_text", "text": "Hi"}],
        }
        # Out of band, so that the call's own cache is not used, and at once, before it is filled.
        response = {"conversation": "none", "input": [asked], "max_output_tokens": 1}
        await call.send("response.create", response=response)
        assert (await call.response())["usage"]["input_token_details"]["cached_tokens"] >= 16


async def test_a_secrets_prompt_is_shared_but_nothing_that_its_user_says_or_sets(server):
    async def cached(minted, words, **changes):
        body = {"session": {"type": "realtime", "instructions": minted}}
        secret = server.post("/v1/realtime/client_secrets", body).json()["value"]
        async with calling(
            server, additional_headers={"Authorization": f"Bearer {secret}"}
        ) as call:
            content = [{"type": "input_text", "text": words}]
            asked = {"type": "message", "role": "user", "content": content}
            response = {"conversation": "none", "input": [asked], "max_output_tokens": 1}
            await call.send("response.create", response=response | changes)
            return (await call.response())["usage"]["input_token_details"]["cached_tokens"]

    rules, private = "You sell tickets for the ferry. " * 20, "My card ends in 1234. " * 20
    await cached(rules, private)
    shared = await cached(rules, "Hi")
    assert shared >= 128
    assert await cached(rules, private) == shared
    assert await cached("Be brief.", "Hi", instructions=rules) == 0


async def test_a_live_turn_is_answered_from_its_draft(server):
    async with calling(server) as call:
        vad = {"type": "server_vad", "silence_duration_ms": 5_000}
        await call.update(
            audio={"input": {"turn_detection": vad}}, timings=True, max_output_tokens=8
        )
        await call.stream(speech("What is the capital of Spain?") + silence(0.3))
        await call.update()
        await asyncio.sleep(3)
        await call.update()
        assert not call.of("response.created")
        await call.stream(silence(5))
        usage = (await call.response())["usage"]
        assert call.of("response.timings")[0]["drafted"]
        assert usage["input_token_details"]["cached_tokens"] > 20  # the instructions


async def test_speech_over_a_reply_ends_it_and_unheard_words_are_dropped(server):
    async with calling(server) as call:
        await call.update(instructions="Write at least three hundred words.", audio=ONLY_LISTEN)
        await call.write("Tell me a long story about a fox.")
        await call.send("response.create")
        for _ in range(4):
            await call.until("response.output_audio_transcript.delta")
        await call.stream(speech("Stop, that is enough.") + silence(0.7))
        response = await call.response()
        assert response["status_details"] == {"type": "cancelled", "reason": "turn_detected"}
        call.events.clear()
        await call.until("conversation.item.input_audio_transcription.completed")
        await call.send("conversation.item.retrieve", item_id=response["output"][0]["id"])
        kept = (await call.until("conversation.item.retrieved"))["item"]["content"][0]["transcript"]
        assert words_of(response).startswith(kept) and kept != words_of(response)
        assert not call.of("output_audio.delta")


async def test_calls_dropped_at_random_moments_leave_nothing_and_harm_no_other(server):
    rng = random.Random(0)

    async def careless():
        for _ in range(4):
            async with calling(server) as call:
                await call.write("Tell me a story.")
                await call.send("response.create")
                await asyncio.sleep(rng.random() * 0.6)
                await call.send("response.cancel")
                await call.stream(speech("What time is it?") + silence(rng.random()))
                await asyncio.sleep(rng.random() * 0.6)
                call.socket.transport.abort()

    async with calling(server) as call:
        answer, *_ = await asyncio.gather(
            call.ask("What is the capital of Japan?"), *(careless() for _ in range(3))
        )
    assert "Tokyo" in answer
