"""A sound file that is sent as samples gets one error, and real samples never do."""

import numpy as np
import pytest

from antiphon_engine.media.pcm import from_bytes, to_bytes
from antiphon_gateway.conversation.input.containers import ContainerFilter
from antiphon_protocol import client_events as client
from antiphon_protocol import link
from antiphon_protocol.audio import NAMES, AudioFormat
from antiphon_protocol.errors import RequestError
from tests.support.media import b64, silence, sound_file, speech
from tests.support.scripted import Script

PCM = speech("The train leaves at noon.")
MP3 = sound_file(silence(0.2) + PCM, "mp3", "libmp3lame", 44_100)
FILES = {
    "WebM": sound_file(PCM, "webm", "libopus", 48_000),
    "Ogg": sound_file(PCM, "ogg", "libopus", 48_000),
    "MP4": sound_file(PCM, "mp4", "aac"),
    "FLAC": sound_file(PCM, "flac", "flac"),
    "AAC": sound_file(PCM, "adts", "aac"),
    "ID3": MP3,
    "MP3": MP3[MP3.index(b"\xff\xfb", 5_000) :],
    "AIFF": sound_file(PCM[:9_600], "aiff", "pcm_s16be"),
    "48000 Hz": sound_file(PCM[:9_600], rate=48_000),
    "2 channels": sound_file(PCM[:9_600], layout="stereo"),
    "24-bit PCM": sound_file(PCM[:9_600], codec="pcm_s24le"),
}


def screened(data, piece, format=None, containers=None):
    """The bytes that pass, and the errors."""
    containers, passed, errors = containers or ContainerFilter(), [], []
    for at in range(0, len(data), piece):
        append = client.AudioAppend(audio=data[at : at + piece])
        try:
            passed.append(containers.screen(append, format or AudioFormat()).audio)
        except RequestError as error:
            errors.append(error.message)
    return b"".join(passed), errors


@pytest.mark.parametrize("piece", [7, 333, 3_000])
@pytest.mark.parametrize("name", FILES)
def test_a_file_gets_one_error_and_later_samples_are_whole(name, piece):
    containers = ContainerFilter()
    before, [error] = screened(FILES[name], piece, containers=containers)
    after, errors = screened(PCM, 961, containers=containers)
    assert name in error and not errors
    assert after.endswith(PCM) and len(before + after) % 2 == 0


@pytest.mark.parametrize("encoding", NAMES.values())
def test_the_rest_of_a_file_is_dropped(encoding):
    passed, errors = screened(FILES["WebM"][:9_000], 3_000, AudioFormat(encoding))
    assert (passed, len(errors)) == (b"", 1)


@pytest.mark.parametrize(
    ("codec", "rate", "encoding"),
    [
        ("pcm_s16le", 24_000, "audio/pcm"),
        ("pcm_s16le", 22_050, "audio/pcm"),
        ("pcm_mulaw", 8_000, "audio/pcmu"),
        ("pcm_f32le", 24_000, "audio/pcm_f32le"),
    ],
)
@pytest.mark.parametrize("piece", [10, 4_800])
def test_a_wav_file_of_the_sessions_own_samples_passes(codec, rate, encoding, piece):
    wav = sound_file(PCM[:9_600], "wav", codec, rate)
    assert screened(wav, piece, AudioFormat(encoding)) == (wav, [])


@pytest.mark.parametrize("encoding", NAMES.values())
def test_samples_are_never_taken_for_a_file(encoding):
    rng, times = np.random.default_rng(0), np.arange(4_000) / 8_000
    sounds = [from_bytes(PCM, "audio/pcm"), np.zeros(4_000), np.full(4_000, -1 / 32_767)]
    for level in np.geomspace(1e-4, 1, 9):
        sounds += [rng.normal(0, level, 4_000), level * np.sin(2 * np.pi * 1_000 * times)]
    data = to_bytes(np.concatenate(sounds), encoding)
    # Every byte that could begin an MP3 frame is tried as the start of an append.
    for at in np.flatnonzero(np.frombuffer(data, np.uint8) == 0xFF):
        assert not screened(data[at : at + 8_000], 8_000, AudioFormat(encoding))[1]
    assert screened(data, 161, AudioFormat(encoding)) == (data, [])


def test_a_tone_that_repeats_a_frames_header_is_not_a_file():
    tone = b"\xff\xf3\xe4\x70\x7f\x73\x64\xf0" * 2_000
    assert screened(tone, 8_000, AudioFormat("audio/pcmu")) == (tone, [])


@pytest.mark.parametrize("ending", ["input_audio_buffer.clear", "input_audio_buffer.commit"])
def test_a_file_that_is_given_up_takes_no_later_samples(ending):
    call = Script()
    call.send("input_audio_buffer.append", audio=b64(FILES["48000 Hz"][:4_800]), event_id="first")
    error = call.events[-1]["error"]
    assert (error["code"], error["param"], error["event_id"]) == ("invalid_media", "audio", "first")
    call.send(ending)
    call.send("input_audio_buffer.append", audio=b64(PCM[:4_800]))
    assert call.last(link.Audio).data == PCM[:4_800]


def test_a_responses_own_input_is_checked_too():
    call, part = Script(), {"type": "input_audio", "audio": b64(FILES["Ogg"])}
    item = {"type": "message", "role": "user", "content": [part]}
    call.send("response.create", response={"input": [item]})
    assert call.events[-1]["error"]["param"] == "response.input[0].content[0].audio"
