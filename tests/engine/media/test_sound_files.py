import pytest

from antiphon_engine.media.sound_files import decode_sound
from antiphon_protocol.errors import RequestError
from tests.support.media import sound_file, speech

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
