"""Files as phones, editors and browsers write them."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from tests.support.media import encoded

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255), "white": (255,) * 3}
UPRIGHT = ["red", "green", "blue", "white"]
# How a camera stores an upright scene, for each EXIF orientation.
_STORED = {
    1: lambda pixels: pixels,
    2: np.fliplr,
    3: lambda pixels: pixels[::-1, ::-1],
    4: np.flipud,
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    7: lambda pixels: pixels[::-1, ::-1].swapaxes(0, 1),
    8: lambda pixels: np.rot90(pixels, -1),
}


def scene(orientation=1):
    """16 by 24 when upright, with a colour in each quarter."""
    quarters = np.array([COLOURS[name] for name in UPRIGHT], np.uint8).reshape(2, 2, 3)
    return Image.fromarray(_STORED[orientation](quarters.repeat(12, 0).repeat(8, 1)).copy())


def corners(image):
    def name(pixel):
        near = (n for n, colour in COLOURS.items() if np.allclose(pixel, colour, atol=60))
        return next(near, pixel)

    return [name(image.getpixel((x, y))) for y in (2, -3) for x in (2, -3)]


def _turned(orientation, kind="JPEG", **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(scene(orientation), kind, exif=exif, quality=95, **options)


def _with_a_mistyped_tag():
    """Its resolution is text, where the standard has a fraction."""
    tags = struct.pack("<H" + 2 * "HHI4s" + "I", 2, 0x0112, 3, 1, b"\6", 0x011A, 2, 3, b"72", 0)
    return encoded(scene(6), exif=b"Exif\0\0II*\0\x08\0\0\0" + tags, quality=95)


def _logo(mode):
    """Its last quarter is black, and wholly transparent."""
    logo = scene().convert("RGBA")
    logo.paste((0, 0, 0, 0), (8, 12, 16, 24))
    return logo.quantize() if mode == "P" else logo


PICTURES = {
    **{f"orientation {number}": _turned(number) for number in _STORED},
    "mistyped tag": _with_a_mistyped_tag(),
    "MPO": _turned(6, "MPO", save_all=True, append_images=[Image.new("RGB", (24, 16))]),
    "turned PNG": _turned(8, "PNG"),
    "turned WebP": _turned(6, "WEBP"),
    "CMYK": encoded(scene().convert("CMYK")),
    "progressive": encoded(scene(), progressive=True),
    "palette": encoded(scene().quantize(), "PNG"),
    "transparent palette": encoded(_logo("P"), "PNG"),
    "transparent PNG": encoded(_logo("RGBA"), "PNG"),
    "transparent WebP": encoded(_logo("RGBA"), "WEBP", lossless=True),
}


def video(timed, container="mp4", rotation=0):
    """`timed` has each frame under its millisecond."""
    # A live WebM is what a browser records: no length, no duration and no cues.
    codec, options = ("libvpx", {"live": "1"}) if container == "webm" else ("libx264", {})
    file, (width, height) = io.BytesIO(), timed[0].size
    with av.open(file, "w", container, options) as output:
        stream = output.add_stream(codec, rate=10, width=width, height=height, pix_fmt="yuv420p")
        stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for ms, image in timed.items():
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = ms, Fraction(1, 1000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def sound(container, codec, rate, layout):
    """A second of 440 Hz. In stereo it is on the right only."""
    tone = np.sin(np.arange(rate, dtype=np.float32) * (2 * np.pi * 440 / rate)) / 2
    channels = np.stack([np.zeros_like(tone), tone] if layout == "stereo" else [tone])
    file = io.BytesIO()
    with av.open(file, "w", container, {"live": "1"} if container == "webm" else {}) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(channels, "fltp", layout)
        frame.sample_rate = rate
        output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()
