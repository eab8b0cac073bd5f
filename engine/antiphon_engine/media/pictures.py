"""Decodes the pictures and clips that clients send, and tells a changed scene from a still one."""

import bisect
import contextlib
import io
from collections.abc import Iterator

import av
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from antiphon_engine.media.containers import open_inline
from antiphon_engine.util import Floats
from antiphon_protocol import limits

LONGEST_SIDE = 1_024
FRAMES_OF_A_CLIP = 3
_THUMBNAIL = (16, 12)
_JPEG_SIDE = 512
_LARGE_PIXELS = 10_000_000  # more than a 4K frame

_GRID = (80, 60)  # of a 640 by 480 frame, a cell is 8 pixels square
_LEAST_CHANGE, _SURE_CHANGE = 8, 16  # of 255, in one cell
_NOISE_PEAK = 7.5  # times the mean change: 6 deviations, which noise does not reach in any cell
_LEAST_DRIFT = 1.02  # a smaller gain moves no cell by the least change
_MOST_DRIFT = 1.25  # two thirds of a stop: a cloud or auto-exposure, but not a light switch


class MediaError(Exception):
    """The media cannot be read, and the message tells its sender why."""


def decode_picture(data: bytes, *, as_mask: bool = False) -> Image.Image:
    with _opened(data) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
        small = (_mask if as_mask else _flattened)(image)
        small.info.clear()  # or the other tags would be written again, and a camera's may be amiss
        small.getexif()[ExifTags.Base.Orientation] = orientation
        return ImageOps.exif_transpose(small)


def is_large(data: bytes) -> bool:
    """Returns whether decoding this picture takes much memory, which a small file may."""
    with _opened(data) as image:
        return image.width * image.height > _LARGE_PIXELS


def decode_clip(data: bytes) -> list[Image.Image]:
    """Returns a few frames spread over the clip, up to its last, with no repeats of a scene."""
    try:
        with open_inline(data, "mov,matroska") as clip:
            if not clip.streams.video:
                raise MediaError("It has no video stream")
            frames = _spread(clip, clip.streams.video[0])
    except av.FFmpegError as error:
        raise MediaError(f"It is not a whole MP4 or WebM clip: {error.strerror}") from None
    kept: list[Image.Image] = []
    for frame in frames:
        image = Image.fromarray(frame.to_ndarray(format="rgb24"))
        image = _flattened(image.rotate(frame.rotation, expand=True))
        if not kept or SceneSignature(kept[-1]).differs_from(SceneSignature(image)):
            kept.append(image)
    return kept


def thumbnail(image: Image.Image) -> bytes:
    return image.resize(_THUMBNAIL, Image.Resampling.BOX).tobytes()


def shrunk(images: list[Image.Image], most_pixels: int) -> list[Image.Image]:
    for image in images:
        scale = (most_pixels / (image.width * image.height)) ** 0.5
        image.thumbnail((max(1, image.width * scale), max(1, image.height * scale)))
    return images


def small_jpeg(image: Image.Image) -> bytes:
    (small := image.copy()).thumbnail((_JPEG_SIDE, _JPEG_SIDE))
    return encoded(small, "JPEG", 85)


def encoded(image: Image.Image, format: str, quality: int) -> bytes:
    image.save(file := io.BytesIO(), format, quality=quality)
    return file.getvalue()


class SceneSignature:
    """A signature is a coarse grid of a frame's colours, by which two frames are compared."""

    def __init__(self, image: Image.Image) -> None:
        self._image, self.cells = image, _cells(image)
        self._luma = self.cells[..., 0]

    def differs_from(self, other: "SceneSignature") -> bool:
        """Says whether any cell has changed by more than noise or drifting light would make it."""
        if not _differ(self.cells, other.cells):
            return False
        dark, light = sorted([self, other], key=lambda scene: float(scene._luma.mean()))
        gain = min(float(np.median((light._luma + 1) / (dark._luma + 1))), _MOST_DRIFT)
        if gain < _LEAST_DRIFT:
            return True
        # Pixels are brightened, and not cells, so that highlights clip as they do in the camera.
        return _differ(_cells(dark._image.point(lambda level: level * gain)), light.cells)


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "WEBP", "GIF"]) as image:
            _check_pixels(*image.size, limits.PICTURE_PIXELS)
            image.draft("RGB", (LONGEST_SIDE, LONGEST_SIDE))
            yield image
    except UnidentifiedImageError:
        raise MediaError("It is not a JPEG, PNG, WebP or GIF picture") from None
    except Image.DecompressionBombError:
        raise MediaError(f"It has more than {limits.PICTURE_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError, IndexError) as error:
        raise MediaError(f"The picture is damaged: {error}") from None


def _spread(clip: av.container.InputContainer, stream: av.VideoStream) -> list[av.VideoFrame]:
    if not stream.codec_context:
        raise MediaError("Its video is in a codec that is not known")
    _check_pixels(stream.width, stream.height, limits.CLIP_PIXELS)
    stream.codec_context.options = {"max_pixels": str(limits.CLIP_PIXELS)}
    packets = [packet for packet in clip.demux(stream) if packet.size]
    if len(packets) > limits.CLIP_FRAMES:
        raise MediaError(f"It has {len(packets):,} frames, and the limit is {limits.CLIP_FRAMES:,}")
    wanted = _evenly([packet.pts or 0 for packet in packets])
    decoded = (frame for packet in [*packets, None] for frame in stream.decode(packet))
    frames, last = [], None
    for index, last in enumerate(decoded, start=1):
        if index in wanted:
            frames.append(last)
    if last is None:
        raise MediaError("It has no frames")
    return [*frames, last]


def _evenly(times: list[int]) -> set[int]:
    """Picks frames' numbers, from 1, by time: at a variable rate a still scene has few frames."""
    if len(times) < 2:
        return set()
    times = sorted(times)
    gap = (times[-1] - times[0]) / (len(times) - 1)
    steady = (len(times) * part // FRAMES_OF_A_CLIP for part in range(1, FRAMES_OF_A_CLIP))
    return {bisect.bisect(times, times[0] + (number - 0.5) * gap) for number in steady}


def _check_pixels(width: int, height: int, limit: int) -> None:
    if width * height > limit:
        raise MediaError(f"It is {width} by {height} pixels, and the limit is {limit:,} in all")


def _mask(image: Image.Image) -> Image.Image:
    """Returns white where to paint: the transparent part if there is one, or else the white."""
    alpha = image.convert("RGBA").getchannel("A")
    return _flattened(image if alpha.getextrema()[0] == 255 else ImageOps.invert(alpha))


def _flattened(image: Image.Image) -> Image.Image:
    """Returns RGB of a bounded size, with anything transparent laid on white."""
    if image.mode == "I;16":
        image = image.point(lambda level: level / 257)
    if image.mode != (mode := "RGBA" if image.has_transparency_data else "RGB"):
        image = image.convert(mode)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    return image


def _cells(image: Image.Image) -> Floats:
    """Averages in JPEG's own channels, as its coarse steps of colour grow nearly twofold in RGB."""
    return np.asarray(image.resize(_GRID, Image.Resampling.BOX).convert("YCbCr"), np.float32)


def _differ(before: Floats, after: Floats) -> bool:
    change = np.abs(after - before)
    noise = np.clip(_NOISE_PEAK * change.mean(axis=(0, 1)), _LEAST_CHANGE, _SURE_CHANGE)
    return bool((change > noise).any())
