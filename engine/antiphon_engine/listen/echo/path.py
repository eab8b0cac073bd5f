"""Learns the path from the loudspeaker to the microphone, and subtracts what comes along it.

This is a partitioned frequency-domain Kalman filter (Kuech, Mabande and Enzner, 2014). It slows
its own learning while the caller speaks, and so needs no detector of double talk.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from antiphon_engine.interfaces import HEARING_RATE

BLOCK = 256
PARTITIONS = 16
_Array = NDArray[Any]  # numpy types every transform as 64-bit, though it keeps 32 bits
_SECONDS = np.arange(PARTITIONS, dtype=np.float32)[:, None] * BLOCK / HEARING_RATE
# How large each partition may be, in a room that rings for half a second.
_PRIOR = (0.1 * 10 ** (-6 * _SECONDS / 0.5) * np.ones(BLOCK + 1)).astype(np.float32)
_CHANGE = 0.001  # of the path in a block, as people move and clocks drift
_DISTORTION = 0.02  # the share of the echo that no linear filter can remove
_RINGING = 0.6
_SILENCE = np.zeros(BLOCK, np.float32)


class EchoPath:
    def __init__(self) -> None:
        self._filter = np.zeros((PARTITIONS, BLOCK + 1), np.complex64)
        self._played: _Array = np.zeros_like(self._filter)  # spectra, the newest first
        self._doubt = _PRIOR.copy()
        self._other_sound = self._leftover = np.zeros(BLOCK + 1, np.float32)
        self._last_error = _SILENCE

    def realign(self, played: _Array) -> None:
        """Takes the last `PARTITIONS + 1` blocks of the reference, at a new delay."""
        frames = np.lib.stride_tricks.sliding_window_view(played, 2 * BLOCK)[::BLOCK]
        self._played = np.fft.rfft(frames[::-1])
        self._doubt = np.maximum(self._doubt, 0.2 * np.abs(self._filter) ** 2)

    def cancel(self, heard: _Array, played: _Array) -> tuple[_Array, _Array]:
        """Takes a block, and the reference's last two. Returns it cleaned, and its echo."""
        self._played = np.concatenate([np.fft.rfft(played)[None], self._played[:-1]])
        echo = np.fft.irfft((self._filter * self._played).sum(axis=0))[BLOCK:]
        error = heard - echo
        powers = np.abs(self._played) ** 2
        missed = 0.5 * (self._doubt * powers).sum(axis=0)
        self._learn(_spectrum(error), powers, missed)
        if error @ error > 2 * (heard @ heard):  # what was sent may not have been played
            error = heard
        leftover = missed + _DISTORTION * np.abs(_spectrum(echo)) ** 2
        return self._suppressed(error, leftover), echo

    def _learn(self, error: _Array, powers: _Array, missed: _Array) -> None:
        self._other_sound = 0.5 * self._other_sound + 0.5 * np.abs(error) ** 2
        step = 0.5 * self._doubt / (missed + self._other_sound + 1e-10)
        taps = np.fft.irfft(step * self._played.conj() * error)[:, :BLOCK]
        self._filter += np.fft.rfft(taps, 2 * BLOCK)
        kept = (1 - _CHANGE) * (1 - 0.5 * step * powers)
        self._doubt = kept * self._doubt + _CHANGE * np.abs(self._filter) ** 2

    def _suppressed(self, error: _Array, leftover: _Array) -> _Array:
        self._leftover = np.maximum(_RINGING * self._leftover, leftover)
        gain = (1 - self._leftover / (np.abs(_spectrum(error)) ** 2 + 1e-10)).clip(0, 1)
        spectrum = np.fft.rfft(np.concatenate([self._last_error, error]))
        self._last_error = error
        return np.fft.irfft(gain * spectrum)[BLOCK:].astype(np.float32)


def _spectrum(block: _Array) -> _Array:
    return np.fft.rfft(np.concatenate([_SILENCE, block]))
