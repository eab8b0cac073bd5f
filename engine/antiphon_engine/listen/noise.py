"""Reduces steady noise, with WebRTC's suppressor."""

import numpy as np
from pywebrtc_audio import NoiseSuppressor

from antiphon_engine.interfaces import HEARING_RATE
from antiphon_engine.util import Floats

_FRAME = HEARING_RATE // 100  # it takes whole frames
_SIX_DECIBELS = 0  # its stronger levels cost the recogniser more words than the noise does


class NoiseReducer:
    def __init__(self) -> None:
        self._suppressor = NoiseSuppressor(HEARING_RATE, level=_SIX_DECIBELS)
        self._held = np.zeros(0, np.float32)

    def process(self, samples: Floats) -> Floats:
        samples = np.concatenate([self._held, samples])
        whole, self._held = np.split(samples, [len(samples) - len(samples) % _FRAME])
        return self._suppressor.process(whole) if len(whole) else whole

    def flush(self) -> Floats:
        held, self._held = self._held, self._held[:0]
        return held
