"""Which of Whisper's 1,500 frames are encoded.

Whisper was trained on speech padded to 30 seconds, and its attention leans on that padding: cut
it off, and the model mishears and repeats itself. But the padding is all the same silence, so an
even sample of it can stand for the rest, with each sampled frame weighted in attention by the
number that it replaces.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from antiphon_engine.arrays import Floats

FRAME_SAMPLES = 320
FULL_FRAMES = 1_500
_TAIL_FRAMES = 50  # silence after the speech that is encoded whole
_PADDING_FRAMES = 128


@dataclass(frozen=True)
class Window:
    samples: int  # audio and silence to make features from
    rows: NDArray[np.int64]  # for each encoded frame: the frame of features that it takes,
    positions: NDArray[np.int64]  # its place in the 30 seconds,
    bias: Floats  # and the logarithm of its weight


def full_window() -> Window:
    frames = np.arange(FULL_FRAMES, dtype=np.int64)
    return Window(FULL_FRAMES * FRAME_SAMPLES, frames, frames, np.zeros(FULL_FRAMES, np.float32))


def short_window(samples: int) -> Window:
    whole = samples // FRAME_SAMPLES + _TAIL_FRAMES
    if whole + _PADDING_FRAMES >= FULL_FRAMES:
        return full_window()
    padding = np.linspace(whole, FULL_FRAMES - 1, _PADDING_FRAMES).round()
    positions = np.concatenate([np.arange(whole), padding]).astype(np.int64)
    bias = np.zeros(len(positions), np.float32)
    bias[whole:] = math.log((FULL_FRAMES - whole) / _PADDING_FRAMES)
    # Two frames more, so that the one that stands for silence is clear of the convolutions' edge.
    return Window((whole + 2) * FRAME_SAMPLES, np.minimum(positions, whole), positions, bias)
