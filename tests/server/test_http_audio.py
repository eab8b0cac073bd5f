"""The speech and transcription routes with the default models, through the `openai` SDK."""

import base64
import json
import re

import jiwer
import openai
import pytest
from num2words import num2words

from tests.support.media import silence, sound_file, sound_in, speech

WORDS = "The train leaves at noon."
TWO = speech(
    "Good morning, everyone. The meeting starts in the large room at nine, after breakfast."
)


def plain(text):
    spelt = re.sub(r"\d+", lambda digits: f" {num2words(digits[0])} ", text.lower())
    return " ".join(re.findall(r"[a-z']+", spelt))


@pytest.fixture
def audio(server):
    return server.sdk().audio


@pytest.mark.parametrize(
    ("format", "container"),
    [(openai.omit, "mp3"), ("opus", "ogg"), ("aac", "aac"), ("flac", "flac"), ("wav", "wav")],
)
def test_what_is_spoken_is_heard_again(audio, format, container):
    # The voice varies from run to run, so a clip of a few words is sometimes misheard.
    words = "Good morning, everyone. The meeting starts in the large room after breakfast."
    data = audio.speech.create(
        model="tts-1", voice="nova", input=words, response_format=format
    ).read()
    heard = audio.transcriptions.create(model="whisper-1", file=data)
    assert sound_in(data)[0] == container and jiwer.wer(plain(words), plain(heard.text)) < 0.4
    assert heard.usage.seconds == pytest.approx(sound_in(data)[1], abs=0.1)


def test_speech_has_a_speed_and_streams_as_bytes_or_events(audio):
    asked = {"model": "tts-1", "voice": "alloy", "input": WORDS, "response_format": "pcm"}
    with audio.speech.with_streaming_response.create(**asked) as response:
        usual = len(b"".join(response.iter_bytes()))
    with audio.speech.with_streaming_response.create(
        **asked, speed=0.5, stream_format="sse"
    ) as sse:
        *deltas, done = (json.loads(line[6:]) for line in sse.iter_lines() if "data: " in line)
    assert sum(len(base64.b64decode(each["audio"])) for each in deltas) > 1.4 * usual > 48_000
    assert (done["type"], done["usage"]["input_tokens"]) == ("speech.audio.done", 5)


def test_vllm_omnis_clients_get_wav(server):
    assert {"en_US-john-medium", "alloy"} <= set(server.get("/v1/audio/voices").json()["voices"])
    body = {"input": WORDS, "speaker": {"id": "vivian"}, "sample_rate": 16_000}
    whole = server.post("/v1/audio/speech", body)
    assert int.from_bytes(whole.content[40:44], "little") == len(whole.content) - 44
    assert int.from_bytes(whole.content[24:28], "little") == 16_000
    assert whole.headers["x-vllm-omni-total-tokens"] == "5"
    stream = server.post("/v1/audio/speech", body | {"stream_format": "audio"}).content
    assert stream[4:8] == stream[40:44] == b"\xff" * 4 and stream.count(b"RIFF") == 1
    events = server.post("/v1/audio/speech", body | {"stream": True}).text
    assert events.startswith("event: speech.audio.delta\n") and "event: speech.audio.done" in events


def test_a_transcript_comes_in_every_format(audio):
    file = sound_file(
        silence(1) + TWO + silence(2) + speech(WORDS), "webm", "libopus", 48_000, "stereo"
    )

    def create(**fields):
        return audio.transcriptions.create(model="whisper-1", file=file, language="en-GB", **fields)

    verbose = create(response_format="verbose_json", timestamp_granularities=["segment"])
    first, *_, last = verbose.segments
    assert first.start == pytest.approx(1, abs=0.5) and last.end == pytest.approx(
        verbose.duration, abs=0.5
    )
    assert "Good morning" in first.text and "train leaves" in last.text
    assert create(response_format="text").strip() == verbose.text
    assert re.match(r"1\n00:00:0\d,\d{3} --> 00:00:0\d,\d{3}\nGood", create(response_format="srt"))
    assert re.match(r"WEBVTT\n\n00:00:0\d\.\d{3} --> ", create(response_format="vtt"))
    *deltas, done = create(stream=True)
    assert "".join(each.delta for each in deltas) == done.text == verbose.text


def test_silence_has_no_words(audio):
    assert audio.transcriptions.create(model="a", file=sound_file(silence(3))).text == ""


@pytest.mark.slow
def test_a_ten_minute_mp3_is_transcribed_whole(audio, recordings):
    pcm, said = b"", []
    while len(pcm) < 600 * 48_000:
        each = recordings[len(said) % len(recordings)]
        pcm += each.pcm + silence([0.2, 0.6, 1.5][len(said) % 3])
        said.append(each.words)
    file = sound_file(pcm + speech(WORDS), "mp3", "libmp3lame", 44_100, "stereo")
    heard = audio.transcriptions.create(model="whisper-1", file=file)
    errors = jiwer.process_words(plain(" ".join([*said, WORDS])), plain(heard.text))
    print(f"Word errors {errors.wer:.1%}, of which {errors.deletions} are words left out")
    assert heard.usage.seconds > 600 and "train leaves" in heard.text[-40:] and errors.wer < 0.1


def test_refusals_name_the_field(server):
    wav = {"file": sound_file(silence(1))}
    for param, response in [
        ("input", server.post("/v1/audio/speech", {"input": "a" * 4_097})),
        ("input", server.post("/v1/audio/speech", {"input": " "})),
        ("speed", server.post("/v1/audio/speech", {"input": "a", "speed": 9})),
        ("ref_audio", server.post("/v1/audio/speech", {"input": "a", "ref_audio": "data:,"})),
        ("file", server.post("/v1/audio/transcriptions", files={"other": b"a"})),
        ("file", server.post("/v1/audio/transcriptions", files={"file": b""})),
        ("file", server.post("/v1/audio/transcriptions", files={"file": b"#EXTM3U\nfile:///a"})),
        ("file", server.post("/v1/audio/transcriptions", files={"file": bytes(26 << 20)})),
        ("language", server.post("/v1/audio/transcriptions", files=wav, data={"language": "xx"})),
    ]:
        assert (response.status_code, response.json()["error"]["param"]) == (400, param)


def test_a_client_that_leaves_stops_the_work(server):
    long = {"input": "This goes on and on. " * 190, "speed": 0.25}
    with server.abandoned("/v1/audio/speech", json=long):
        pass
    server.wait_idle(seconds=10)
    recording = sound_file(TWO * 100, "flac", "flac", 16_000)
    with server.abandoned("/v1/audio/transcriptions", files={"file": recording}):
        pass
    server.wait_idle(seconds=10)
