"""Measures the engine's decoders for the study of limits, each in a process of its own."""

import io
import math
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import av
import numpy as np
import psutil
from PIL import Image

from antiphon_engine.media.pictures import MediaError, decode_clip, decode_picture
from antiphon_protocol import limits
from antiphon_studies import capped, report

_Decoder = Callable[[bytes], object]


def run() -> None:
    side, frames = math.isqrt(limits.PICTURE_PIXELS) + 1, limits.CLIP_FRAMES + 1
    print("\nThe engine's decoders, past a limit")
    _row(f"A picture of {side:,} pixels a side", decode_picture, _picture(side, "1"), refused=True)
    _row("A picture of 20,000 pixels a side", decode_picture, _picture(20_000, "1"), refused=True)
    _row(f"A clip of {frames:,} frames", decode_clip, _clip(frames), refused=True)
    print("\nThe costliest picture that is taken")
    _row(f"{side - 1:,} pixels a side, transparent", decode_picture, _picture(side - 1, "RGBA"))
    print("\nA usual size, and ten times that")
    for side in 1_400, 4_427:
        _row(f"Pixels of a picture: {side**2:,}", decode_picture, _picture(side, "RGB"))
    for frames in 150, 1_500:
        _row(f"Frames of a clip: {frames:,}", decode_clip, _clip(frames))


def _row(name: str, decode: _Decoder, data: bytes, *, refused: bool = False) -> None:
    # A fork would start with the free memory that making the input left behind.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        report.row(name, pool.submit(_measured, decode, data, refused).result())


def _measured(decode: _Decoder, data: bytes, refused: bool) -> str:
    def work() -> None:
        try:
            decode(data)
        except MediaError as error:
            assert refused and ("limit" in str(error) or "more than" in str(error)), error
        else:
            assert not refused, "It was not refused."

    process = psutil.Process()
    if refused:
        capped.cap(process)
    return capped.told([capped.cost(process, work) for _ in range(3)], 1 if refused else math.inf)


def _picture(side: int, mode: str) -> bytes:
    Image.new(mode, (side, side)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _clip(frames: int) -> bytes:
    picture = av.VideoFrame.from_ndarray(np.zeros((360, 320), np.uint8), "yuv420p")
    with av.open(file := io.BytesIO(), "w", "mp4") as clip:
        stream = clip.add_stream("libx264", 30, {"preset": "ultrafast"}, width=320, height=240)
        assert isinstance(stream, av.VideoStream)
        for picture.pts in range(frames):
            clip.mux(stream.encode(picture))
        clip.mux(stream.encode(None))
    return file.getvalue()
