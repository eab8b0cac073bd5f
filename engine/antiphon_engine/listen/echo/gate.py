"""Tells whether the microphone holds more than the echo can account for.

A voice detector takes even a faint trace of a voice for speech, so what a filter leaves of the
echo is muted until somebody speaks over it.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from antiphon_engine.listen.echo.path import BLOCK
from antiphon_engine.util import Floats

_TAPER = np.hanning(2 * BLOCK).astype(np.float32)
_EDGES = np.geomspace(5, 115, 13).round().astype(int)  # bins, over the telephone's band
_RINGING = 0.7  # the share of a sound's power that a room keeps for a block
_MARGIN = 8.0
_MEMORY, _ENOUGH_BLOCKS = 0.99, 48
_NOISE_RISE = 1.02
_LEAST_POWER = 1e-5  # of a band, about 75 dB below full scale


class Levels(NamedTuple):
    """These are the powers, by band, of what is heard and of what may still ring in the room."""

    heard: Floats
    played: Floats


class DoubleTalkDetector:
    def __init__(self) -> None:
        self._played = self._heard_sum = self._played_sum = np.zeros(len(_EDGES) - 1, np.float32)
        self._noise = np.full(len(_EDGES) - 1, np.inf, np.float32)
        self._learned = 0  # blocks

    def levels(self, heard: Floats, played: Floats) -> Levels:
        """Takes the last two blocks of each."""
        return Levels(_bands(heard), np.maximum(_RINGING * self._played, _bands(played)))

    @property
    def is_new(self) -> bool:
        """Says whether it has heard too little of the echo to know how loud that can be."""
        return self._learned < _ENOUGH_BLOCKS

    def exceeds(self, levels: Levels) -> bool:
        # A band that the reply has hardly used is taken to be as strong as the others.
        overall = self._heard_sum.sum() / (self._played_sum.sum() + _LEAST_POWER)
        heard, played = self._heard_sum + overall * levels.played, self._played_sum + levels.played
        echo = levels.played * heard / (played + _LEAST_POWER)
        excess = (levels.heard - _MARGIN * (echo + self._noise)).clip(0)
        return bool(excess.sum() > 0.5 * levels.heard.sum())

    def advance(self, levels: Levels, *, is_echo: bool) -> None:
        self._played = levels.played
        self._noise = np.minimum(self._noise * _NOISE_RISE, levels.heard).clip(_LEAST_POWER)
        self.learn([levels] if is_echo else [])

    def learn(self, echoes: Iterable[Levels]) -> None:
        for heard, played in echoes:
            # In a gap in the reply, the room's noise would be taken for a strong echo.
            if played.sum() > self._played_sum.sum() * (1 - _MEMORY) / 100:
                self._heard_sum = _MEMORY * self._heard_sum + heard
                self._played_sum = _MEMORY * self._played_sum + played
                self._learned += 1


def _bands(samples: Floats) -> Floats:
    powers = np.abs(np.fft.rfft(samples * _TAPER)) ** 2
    return np.add.reduceat(powers, _EDGES)[:-1]
