"""Finds where a short stretch of the microphone's sound lies in the reference, if anywhere."""

import numpy as np

from antiphon_engine.interfaces import HEARING_RATE
from antiphon_engine.util import Floats

_FRAME, _HOP = 512, 256
_TAPER = np.sqrt(np.hanning(_FRAME + 1)[:-1]).astype(np.float32)
_HERTZ = np.fft.rfftfreq(_FRAME, 1 / HEARING_RATE)
_TELEPHONE_BAND = (_HERTZ >= 150) & (_HERTZ <= 3_600)
_FLOOR = 1e-3  # of the loudest component; what is softer is not raised to its level
_EARLY_REFLECTIONS = HEARING_RATE // 16  # samples around an arrival, in which others belong to it
_MARGIN = 5.0  # of an echo's score over the best one elsewhere
_BEYOND_LIKENESS = 15.0  # a score that other words in the same voice seldom reach


def match_scores(heard: Floats, reference: Floats) -> Floats:
    """Returns, for each offset in `reference`, how far the likeness is above chance.

    The unit is the standard deviation that unrelated sounds would give. Both sounds are whitened
    first, or any two vowels of one pitch would match.
    """
    short, long = _whitened(heard), _whitened(reference)
    size, count = 1 << (len(long) - 1).bit_length(), len(reference) - len(heard) + 1

    def correlation(a: Floats, b: Floats) -> Floats:
        product = np.fft.rfft(a, size).conj() * np.fft.rfft(b, size)
        return np.fft.irfft(product)[:count].astype(np.float32)

    variance = correlation(short**2, long**2).clip(0)
    spread = np.sqrt(variance + 0.1 * variance.max() + 1e-20)
    scores: Floats = np.abs(correlation(short, long)) / spread
    return scores


def stands_out(scores: Floats) -> bool:
    """Tells an echo from a voice that is like the reply's, which matches in several places."""
    elsewhere = np.abs(np.arange(len(scores)) - scores.argmax()) > _EARLY_REFLECTIONS
    return bool(scores.max() >= min(scores[elsewhere].max() + _MARGIN, _BEYOND_LIKENESS))


def _whitened(samples: Floats) -> Floats:
    padded = np.pad(samples, (_HOP, _HOP + -len(samples) % _HOP))
    frames = np.lib.stride_tricks.sliding_window_view(padded, _FRAME)[::_HOP]
    spectra = np.fft.rfft(frames * _TAPER) * _TELEPHONE_BAND
    sizes = np.abs(spectra)
    flat = np.fft.irfft(spectra / (sizes + _FLOOR * sizes.max() + 1e-20)) * _TAPER
    return np.asarray(flat[:-1, _HOP:] + flat[1:, :_HOP], np.float32).ravel()[: len(samples)]
