import numpy as np
import pytest

from antiphon_client.internal.files import read_audio
from antiphon_engine.media.sound_files import decode_on_clock, decode_sound
from antiphon_protocol.errors import RequestError
from tests.support.media import channels_file, placed_file, sound_file, speech

PCM = speech("The train leaves at noon, from the far platform.")
SECONDS = len(PCM) / 48_000
MP3, FLAC = sound_file(PCM, "mp3", "libmp3lame"), sound_file(PCM, "flac", "flac")


def seconds_in(data):
    return sum(map(len, decode_sound(data, 16_000))) / 16_000


@pytest.mark.parametrize(
    ("data", "copies"),
    [(MP3 + MP3, 2), (MP3 + b"APETAGEX" + bytes(2_000), 1), (FLAC[:-300], 1)],
    ids=["joined", "tagged at the end", "cut off"],
)
def test_what_a_player_would_play_is_read(data, copies):
    assert seconds_in(data) == pytest.approx(copies * SECONDS, abs=0.4)


def test_a_file_with_no_sound_in_it_is_refused():
    with pytest.raises(RequestError, match="sound file"):
        seconds_in(b"These are words." * 100)


VOICE = np.frombuffer(PCM, "<i2") / 2


@pytest.fixture(params=["server", "client"])
def mixed(request, tmp_path):
    def mix(samples, layout):
        data = channels_file(samples, layout)
        if request.param == "server":
            return np.concatenate([*decode_sound(data, 24_000)]) * 32_768
        (tmp_path / "a.wav").write_bytes(data)
        return np.frombuffer(read_audio(str(tmp_path / "a.wav")), "<i2").astype(float)

    return mix


def assert_is_the_voice(samples):
    assert abs(np.corrcoef(samples, VOICE)[0, 1]) > 0.98
    assert samples.std() == pytest.approx(VOICE.std(), rel=0.1)


@pytest.mark.parametrize(
    ("layout", "gains"),
    [
        ("stereo", [1, 1]),
        ("stereo", [1, -1]),
        ("stereo", [-0.9, 1]),
        ("stereo", [0, 1]),
        ("3.0", [-0.5, -0.5, 1]),
        ("quad", [0, 1, 0, -1]),
        ("5.1", [1, -1, 0, 0, 0.5, -0.5]),
        ("5.1", [0, 0, 0, 1, 0, 0]),
        ("hexadecagonal", [1, -1] * 8),
    ],
    ids=str,
)
def test_no_channel_is_cancelled_or_left_out(mixed, layout, gains):
    hiss = np.random.default_rng(0).normal(0, 20, (len(VOICE), len(gains)))
    assert_is_the_voice(mixed(np.outer(VOICE, gains) + hiss + 5, layout))


def test_each_speaker_is_kept_however_the_one_before_was_wired(mixed):
    turns = [
        np.pad(np.outer(VOICE, each), [(0, 9_000), (0, 0)]) for each in ([1, -1], [1, 1], [0, 1])
    ]
    for turn in np.split(mixed(np.concatenate(turns), "stereo"), 3):
        assert_is_the_voice(turn[: len(VOICE)])


def test_speakers_on_a_channel_each_are_both_kept(mixed):
    both = mixed(np.stack([VOICE, VOICE[::-1]], axis=1), "stereo")
    assert min(np.corrcoef([both, VOICE, VOICE[::-1]])[0, 1:]) > 0.5


@pytest.mark.parametrize(
    ("container", "codec", "video"),
    [
        ("mp4", "aac", True),
        ("mp4", "aac", False),
        ("matroska", "aac", True),
        ("webm", "libopus", False),
    ],
)
def test_sound_is_placed_on_the_files_clock(container, codec, video):
    tone = (np.sin(np.arange(12_000) / 9) * 9_000).astype("<i2").tobytes()
    data = placed_file(dict.fromkeys([5, 6, 3_600], tone), container, codec, video=video)
    pieces = list(decode_on_clock(data, 16_000))
    loud = np.concatenate([at + np.flatnonzero(np.abs(each) > 0.1) for at, each in pieces]) / 16_000
    assert loud[np.diff(loud, prepend=0) > 0.2] == pytest.approx([5, 6, 3_600], abs=0.06)
    assert sum(len(each) for _, each in pieces) < 10 * 16_000
