"""A damaged file is decoded as far as it goes, or refused with a cause."""

import random

import pytest

from antiphon_engine.media.pictures import MediaError, decode_clip, decode_picture
from antiphon_engine.media.sound_files import decode_sound
from antiphon_protocol.errors import RequestError
from tests.support.media import clip, encoded, photograph, sound_file
from tests.support.parrot import tone

CAT = photograph("chelsea").resize((24, 16))
(EXIF := CAT.getexif())[0x0112] = 6


def sound(data):
    return list(decode_sound(data, 16_000))


FILES = {
    **{kind: (decode_picture, encoded(CAT, kind, exif=EXIF)) for kind in ("JPEG", "PNG", "WEBP")},
    "GIF": (decode_picture, encoded(CAT, "GIF")),
    "MP4": (decode_clip, clip([CAT])),
    "WebM": (decode_clip, clip([CAT], "webm", "libvpx")),
    "WAV": (sound, sound_file(tone(0.01))),
    "MP3": (sound, sound_file(tone(0.1), "mp3", "libmp3lame")),
    "M4A": (sound, sound_file(tone(0.1), "ipod", "aac")),
    "Opus": (sound, sound_file(tone(0.1), "webm", "libopus")),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("count", [100, pytest.param(2_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", FILES)
def test_damage_raises_nothing_but_a_refusal(kind, count):
    (decode, good), rng, refused = FILES[kind], random.Random(kind), 0
    for _ in range(count):
        data = bytearray(good)
        for _ in range(rng.randint(1, 4)):
            near_an_end = rng.choice([1, -1]) * int(len(data) * rng.random() ** 2)
            data[near_an_end] = rng.choice([0, 255, rng.randrange(256)])
        try:
            decode(bytes(data))
        except (MediaError, RequestError):
            refused += 1
    assert 0 < refused < count
