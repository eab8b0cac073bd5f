"""Reads and writes sound and pictures, in any kind of file that av knows."""

import contextlib
import io
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import av
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from antiphon_protocol.audio import MIX_FADE_SECONDS, MIX_SECONDS, mix_weights
from antiphon_protocol.errors import CommandError

RATE = 24_000
BYTES_A_SECOND = 2 * RATE
_FRAME_SIDE = 1_024


@contextlib.contextmanager
def _using(path: str, verb: str) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError, ValueError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or str(error)
        raise CommandError(f"Cannot {verb} {path}: {cause}.") from None


@contextlib.contextmanager
def _opened(path: str, **how: Any) -> Iterator[av.container.InputContainer]:
    # Given a name, av would take a colon in it for a protocol, and follow a playlist's links.
    alone = {"protocol_whitelist": "none"}
    with (
        open(path, "rb") as data,
        av.open(data, "r", container_options=alone, metadata_errors="ignore", **how) as file,
    ):
        yield file


def read_audio(path: str, **how: object) -> bytes:
    resampler = av.AudioResampler("s16", None, RATE, frame_size=round(MIX_SECONDS * RATE))
    with _using(path, "read"), _opened(path, **how) as file:
        if not file.streams.audio:
            raise ValueError("it has no sound")
        frames = itertools.chain(file.decode(audio=0), [None])
        return b"".join(_mono(block for frame in frames for block in resampler.resample(frame)))


def _mono(blocks: Iterable[av.AudioFrame]) -> Iterator[bytes]:
    """Mixes the channels as the server does, so that they cannot cancel out."""
    weights: list[float] = []
    for block in blocks:
        samples = block.to_ndarray().reshape(block.samples, -1)
        if (channels := samples.shape[1]) > 1:
            before = weights or [1 / channels] * channels
            weights = mix_weights(np.cov(samples.T, bias=True).tolist(), before)
            old, new = samples @ before, samples @ weights
            fade = np.minimum(np.arange(len(samples)) / (MIX_FADE_SECONDS * RATE), 1)
            samples = (old + (new - old) * fade).round().clip(-32_768, 32_767)
        yield samples.astype("<i2").tobytes()


def read_frames(path: str) -> list[bytes]:
    """Returns a JPEG for each second of a video, or the one of a photograph."""
    return [jpeg for _, jpeg in timed_frames(path, 1.0)]


def timed_frames(path: str, fps: float) -> Iterator[tuple[float, bytes]]:
    """Yields JPEGs with their seconds, `fps` of them for each second of a video."""
    with _using(path, "read"):
        # Pillow knows all of a photograph's orientations; av knows only the turns.
        with contextlib.suppress(UnidentifiedImageError):
            photograph = Image.open(path, formats=["JPEG", "PNG", "WEBP"])
            with photograph:
                photograph.getexif()
                # Once read, the tags must not be written again: a camera's may be amiss.
                photograph.info.pop("exif", None)
                ImageOps.exif_transpose(photograph, in_place=True)
                yield 0.0, _jpeg(photograph)
                return
        count = 0
        with _opened(path) as file:
            for frame, until in _held(file.decode(video=0) if file.streams.video else ()):
                jpeg = b""
                while count < until * fps - 1e-6:
                    yield count / fps, (jpeg := jpeg or frame_as_jpeg(frame))
                    count += 1
        if not count:
            raise ValueError("it has no pictures")


def _held(frames: Iterable[av.VideoFrame]) -> Iterator[tuple[av.VideoFrame, float]]:
    """Each with the time until which a player shows it. At a variable rate, that may be long."""
    last, start, at = None, 0.0, 0.0
    for index, frame in enumerate(frames):
        at = index / 25 if frame.time is None else frame.time
        if last is None:
            start = at
        else:
            yield last, at - start
        last = frame
    if last is not None:
        yield last, at - start + (float(last.duration * (last.time_base or 0)) or 1e-3)


def frame_as_jpeg(frame: av.VideoFrame) -> bytes:
    image = Image.fromarray(frame.to_ndarray(format="rgba"))
    return _jpeg(image.rotate(frame.rotation, expand=True))


def _jpeg(image: Image.Image) -> bytes:
    if image.mode == "I;16":  # `convert` would clip it to white
        image = image.point(lambda level: level / 257)
    image = image.convert("RGBA")
    image.thumbnail((_FRAME_SIDE, _FRAME_SIDE))
    file = io.BytesIO()
    flat = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    flat.convert("RGB").save(file, "JPEG", quality=90)
    return file.getvalue()


@contextlib.contextmanager
def audio_writer(path: str) -> Iterator[Callable[[bytes], None]]:
    """Yields a writer of the format that the path's ending picks. A bad path is refused at once."""
    with _using(path, "write"):
        file = av.open(path, "w")
        if file.default_audio_codec == "none":
            raise ValueError("that kind of file holds no sound")
        # Matroska's default, AC-3, has no 24 kHz.
        codec = "flac" if file.default_audio_codec == "ac3" else file.default_audio_codec
        stream = file.add_stream(codec, rate=RATE, layout="mono")
        assert isinstance(stream, av.AudioStream)
        file.start_encoding()
    written = 0

    def write(pcm: bytes) -> None:
        nonlocal written
        frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16", "mono")
        frame.sample_rate, frame.pts = RATE, written
        written += frame.samples
        with _using(path, "write"):
            file.mux(stream.encode(frame))

    try:
        yield write
    finally:
        with _using(path, "write"), file:
            file.mux(stream.encode(None))
