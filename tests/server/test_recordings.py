"""Recordings as users have them: oddly wired, late, in another language, or sent as samples."""

import re

import numpy as np
import pytest

from tests.support.media import b64, channels_file, placed_file, silence, sound_file, speech
from tests.support.servers import calling

TRAIN, MORNING = speech("The train leaves at noon."), speech("Good morning, everyone.")
BY_WORD = {"response_format": "verbose_json", "timestamp_granularities": ["word"]}


@pytest.fixture
def transcribe(server):
    create = server.sdk().audio.transcriptions.create
    return lambda file, **fields: create(model="whisper-1", file=file, **fields)


def sounding(pcm):
    """The seconds at which its sound begins and ends."""
    return np.flatnonzero(np.abs(np.frombuffer(pcm, "<i2")) > 500)[[0, -1]] / 24_000


def test_opposite_channels_and_a_lone_one_are_both_heard(transcribe):
    turns = (TRAIN, [1, -1]), (MORNING, [0, 1])
    samples = np.concatenate([np.outer(np.frombuffer(pcm, "<i2"), gains) for pcm, gains in turns])
    text = transcribe(channels_file(samples, "stereo")).text
    assert "train leaves" in text and "morning" in text


def test_segments_and_words_are_timed_on_the_files_clock(transcribe):
    heard = transcribe(placed_file({5: TRAIN, 60: MORNING}, video=True), **BY_WORD)
    assert [each.start for each in heard.segments] == pytest.approx([5, 60], abs=0.4)
    assert heard.duration == pytest.approx(60 + len(MORNING) / 48_000, abs=0.2)
    words = {each.word.lower(): each for each in heard.words}
    assert list(words) == re.findall(r"\w+", heard.text.lower())
    edges = [words["the"].start, words["noon"].end, words["good"].start, words["everyone"].end]
    assert edges == pytest.approx([*5 + sounding(TRAIN), *60 + sounding(MORNING)], abs=0.25)
    times = [time for each in heard.words for time in (each.start, each.end)]
    assert times == sorted(times)


def test_subtitles_are_short_and_begin_with_their_words(transcribe):
    said = [
        "The shop opens early.",
        "We sell fresh bread and warm rolls to the people who walk past our door on their way to "
        "the station in the morning before the sun is up.",
        "Please come again.",
    ]
    parts = [speech(each) + silence(0.2) for each in said]
    blocks = transcribe(sound_file(b"".join(parts)), response_format="srt").strip().split("\n\n")
    starts = {}
    for _, span, *lines in map(str.splitlines, blocks):
        start, end = (float(each[-6:].replace(",", ".")) for each in span.split(" --> "))
        assert 0 < end - start <= 7 and len(lines) <= 2 and max(map(len, lines)) <= 42
        starts[lines[0].split()[0]] = start
    assert len(blocks) > len(said)
    for at, first_word in enumerate(["The", "We", "Please"]):
        begins = sum(map(len, parts[:at])) / 48_000 + sounding(parts[at])[0]
        assert starts[first_word] == pytest.approx(begins, abs=0.25)


@pytest.mark.filterwarnings("ignore:deprecated")  # by the SDK
def test_speech_is_translated_into_english(server, spanish):
    create = server.sdk().audio.translations.create
    heard = create(model="whisper-1", file=sound_file(spanish), response_format="verbose_json")
    assert heard.language == "english" and heard.segments
    assert "how are you" in heard.text.lower() and "night" in heard.text


@pytest.mark.parametrize(
    ("param", "file", "fields"),
    [
        ("file", b"These are words.", {}),
        ("response_format", sound_file(TRAIN), {"response_format": "xml"}),
        (
            "timestamp_granularities",
            sound_file(TRAIN),
            {"response_format": "verbose_json", "timestamp_granularities[]": "word"},
        ),
    ],
    ids=["file", "format", "words"],
)
def test_a_translations_refusals_name_the_field(server, param, file, fields):
    answer = server.post("/v1/audio/translations", files={"file": file}, data=fields)
    assert (answer.status_code, answer.json()["error"]["param"]) == (400, param)


async def test_a_container_gets_one_error_and_the_call_goes_on(server):
    webm, heard = sound_file(TRAIN, "webm", "libopus", 48_000), {"model": "whisper-1"}
    async with calling(server) as call:
        await call.update(audio={"input": {"turn_detection": None, "transcription": heard}})
        await call.stream(webm, piece=3_000)
        assert "WebM" in (await call.until("error"))["error"]["message"]
        await call.stream(sound_file(MORNING))  # a WAV file of the session's own samples
        await call.send("input_audio_buffer.commit")
        done = await call.until("conversation.item.input_audio_transcription.completed")
        assert "morning" in done["transcript"] and len(call.of("error")) == 1

        await call.write("Listen.", {"type": "input_audio", "audio": b64(webm)})
        assert (await call.until("error"))["error"]["param"] == "item.content[0].audio"
