import asyncio
import threading

import numpy as np
import pytest
from PIL import Image

from antiphon_engine.media import pictures
from antiphon_engine.media.pictures import MediaError, decode_clip, decode_picture
from antiphon_engine.session.pictures import PictureStore
from antiphon_protocol import link
from tests.support.media import clip, encoded, photograph
from tests.support.waiting import until


def test_a_phone_photograph_is_turned_upright_and_scaled_down():
    image, exif = Image.new("RGB", (4032, 3024), "blue"), Image.Exif()
    image.paste("red", (0, 0, 2016, 3024))
    exif[0x0112] = 6
    seen = decode_picture(encoded(image, exif=exif))
    assert seen.size == (768, 1024)
    assert seen.getpixel((384, 10))[0] > 200


@pytest.mark.parametrize(
    ("mode", "kind"), [("RGBA", "PNG"), ("LA", "PNG"), ("RGBA", "WEBP"), ("RGBA", "GIF")]
)
def test_transparency_is_laid_on_white(mode, kind):
    assert decode_picture(encoded(Image.new(mode, (8, 8)), kind)).getpixel((0, 0)) == (255,) * 3


def test_sixteen_bit_grey_keeps_its_level():
    image = Image.fromarray(np.full((8, 8), 128 * 257, np.uint16))
    assert decode_picture(encoded(image, "PNG")).getpixel((0, 0)) == pytest.approx(
        (128,) * 3, abs=1
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: encoded(photograph("chelsea"))[:5000], "damaged"),
        (lambda: encoded(photograph("chelsea"), "PNG")[:5000], "damaged"),
        (lambda: encoded(photograph("chelsea"), "TIFF"), "not a JPEG"),
        (lambda: b"", "not a JPEG"),
        (lambda: encoded(Image.new("1", (9000, 9000)), "PNG"), "9000 by 9000"),
    ],
)
def test_a_bad_picture_is_refused_with_its_cause(make, cause):
    with pytest.raises(MediaError, match=cause):
        decode_picture(make())


@pytest.mark.parametrize(("container", "codec"), [("mp4", "libx264"), ("webm", "libvpx")])
def test_a_clip_gives_its_different_scenes_in_order(container, codec):
    scenes = [Image.new("RGB", (8, 8), colour) for colour in ["red"] * 6 + ["blue"] * 3]
    frames = decode_clip(clip(scenes, container, codec))
    assert [int(np.argmax(frame.getpixel((5, 5)))) for frame in frames] == [0, 2]


def test_a_clip_cannot_name_another_file(tmp_path):
    (tmp_path / "a.mp4").write_bytes(clip([photograph("chelsea")]))
    with pytest.raises(MediaError, match="not a whole MP4"):
        decode_clip(f"ffconcat version 1.0\nfile {tmp_path}/a.mp4\n".encode())


async def test_sensor_noise_is_a_still_scene_and_a_small_object_is_not():
    picture_store, rng = PictureStore(), np.random.default_rng(0)
    scene = np.asarray(photograph("coffee").resize((640, 480)), float)

    async def unchanged(name, pixels):
        noisy = (pixels + rng.normal(0, 8, pixels.shape)).clip(0, 255).astype(np.uint8)
        show = link.Show("s", name, "frame", data=encoded(Image.fromarray(noisy)))
        return (await picture_store.add(show)).unchanged

    assert [await unchanged(name, scene) for name in "abc"] == [False, True, True]
    scene[100:120, 300:310] = 0
    assert not await unchanged("d", scene)


async def test_large_pictures_are_decoded_in_turn_and_small_ones_do_not_wait(monkeypatch):
    monkeypatch.setattr(pictures, "_LARGE_PIXELS", 100)
    begun, go_on = [], threading.Event()

    def held_up(data, as_mask):
        if (image := decode_picture(data)).width > 10:
            begun.append(image)
            go_on.wait(30)
        return image

    def add(width):
        data = encoded(Image.new("RGB", (width, 10)))
        return asyncio.create_task(PictureStore().add(link.Show("s", "0", "picture", data=data)))

    monkeypatch.setattr(pictures, "decode_picture", held_up)
    large = [add(11) for _ in range(8)]
    await until(lambda: begun)
    assert not (await add(10)).error and len(begun) == 1
    go_on.set()
    await asyncio.gather(*large)
    assert len(begun) == 8
