"""Picks a loaded voice by name and language, and shapes the sound of any voice's phrases."""

from collections.abc import Iterable, Iterator

import numpy as np

from antiphon_engine.interfaces import Sound, Voice
from antiphon_engine.scheduling.scheduler import Steps
from antiphon_engine.util import Floats
from antiphon_protocol.audio import OPENAI_VOICES

_SILENT = 0.01
_EDGE_SECONDS = 0.004
_PAUSE_SECONDS = {**dict.fromkeys(".!?", 0.25), **dict.fromkeys(",;:", 0.12)}


class Voices:
    def __init__(self, named: dict[str, Voice]) -> None:
        """A voice may be there under several names. The first is the default."""
        self._named = named
        self.all = list(dict.fromkeys(named.values()))
        self.names = list(dict.fromkeys([*named, *OPENAI_VOICES]))

    def choose(self, name: str, language: str | None) -> Voice:
        asked = self._named.get(name)
        for wanted in (language, (asked or self.all[0]).language):
            if fitting := [voice for voice in self.all if voice.language == wanted]:
                break
        if asked in fitting:
            return asked
        return fitting[OPENAI_VOICES.index(name) % len(fitting) if name in OPENAI_VOICES else 0]


def sounds(
    phrase: str, speed: float, chunks: Iterable[Floats], length: int, rate: int
) -> Steps[Sound]:
    """Yields a phrase's `length` samples, trimmed, a chunk a step, and then its closing pause."""
    pause = _PAUSE_SECONDS.get(phrase.rstrip("\"')”’ ")[-1:], 0.0) / speed
    seconds = length / rate + pause
    for samples in _trimmed(chunks, round(_EDGE_SECONDS * rate)):
        if len(samples):
            yield Sound(samples, seconds)
        yield None
    if pause:
        yield Sound(np.zeros(round(pause * rate), np.float32), seconds)


def _trimmed(chunks: Iterable[Floats], edge: int) -> Iterator[Floats]:
    """Drops the silence at both ends: it would be a wait, or a gap in mid-sentence."""
    quiet, begun = np.zeros(0, np.float32), False
    for chunk in chunks:
        samples = np.concatenate([quiet, chunk])
        loud = np.flatnonzero(np.abs(samples) > _SILENT)
        start = 0 if begun or not len(loud) else max(0, loud[0] - edge)
        end = loud[-1] + 1 if len(loud) else 0
        quiet, begun = samples[end:], begun or bool(len(loud))
        yield samples[start:end]
    yield quiet[: 8 * edge]
