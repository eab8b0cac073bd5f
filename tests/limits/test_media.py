"""What the engine's decoders and the routes that draw will take."""

import msgspec
import numpy as np
import pytest
from PIL import Image

from antiphon_engine.listen.turn_audio import Sounds
from antiphon_engine.media.pictures import MediaError, decode_clip, decode_picture
from antiphon_engine.media.sound_files import decode_sound
from antiphon_gateway.parsing import converted
from antiphon_gateway.runtime.drawing import Count
from antiphon_protocol import limits
from antiphon_protocol.errors import RequestError
from tests.support.media import clip, encoded, sound_file

RED = Image.new("RGB", (320, 240), "red")


@pytest.mark.parametrize(
    ("name", "size", "decode", "data"),
    [
        ("PICTURE_PIXELS", 320 * 240, decode_picture, lambda: encoded(RED)),
        ("CLIP_PIXELS", 320 * 240, decode_clip, lambda: clip([RED])),
        ("CLIP_FRAMES", 5, decode_clip, lambda: clip([RED] * 5)),
    ],
)
def test_a_picture_or_a_clip(monkeypatch, name, size, decode, data):
    monkeypatch.setattr(limits, name, size)
    assert decode(data())
    monkeypatch.setattr(limits, name, size - 1)
    with pytest.raises(MediaError, match=f"the limit is {size - 1:,}"):
        decode(data())


def test_a_recording(monkeypatch):
    monkeypatch.setattr(limits, "RECORDING_SECONDS", 2)
    assert len(list(decode_sound(sound_file(bytes(96_000)), 24_000))) == 2
    with pytest.raises(RequestError, match="limit of 2 seconds"):
        list(decode_sound(sound_file(bytes(96_002)), 24_000))


def test_the_pictures_of_one_request():
    body, most = msgspec.defstruct("Body", [("n", Count)]), limits.IMAGES_IN_A_REQUEST
    assert converted({"n": most}, body).n == most
    with pytest.raises(RequestError, match=f"n: .* <= {most}"):
        converted({"n": most + 1}, body)


@pytest.mark.parametrize(
    ("count", "seconds"), [(limits.HEARD_TURNS, 1), (3, limits.HEARD_SECONDS // 3)]
)
def test_the_sound_that_is_held_for_a_model_that_hears(count, seconds):
    sounds = Sounds()
    first, *_ = [sounds.keep(np.zeros(seconds * 16_000, np.float32)) for _ in range(count)]
    assert first in sounds._held
    sounds.keep(np.zeros(16_000, np.float32))
    assert first not in sounds._held
