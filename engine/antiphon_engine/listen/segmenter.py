"""Finds turns in a stream of speech scores. Every time is an offset in samples at 16 kHz.

Nothing here reads a clock, so the result is the same however the audio arrives.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from antiphon_engine.interfaces import HEARING_RATE, VAD_WINDOW
from antiphon_engine.util import Floats

_WIDTH = 4  # bytes in a sample
PAUSE = 3 * VAD_WINDOW  # 96 ms of quiet, after which the words so far are worth transcribing
_ONSET = 2 * VAD_WINDOW  # one window alone is a click; a lone "no" is four or more
_HYSTERESIS = 0.7  # speech goes on while the score keeps this share of the threshold
# A final "t" or "s" scores as silence. If it can be heard, the silence is counted from after it.
_TAIL = 5 * VAD_WINDOW
_RECENT_WINDOWS = 160
_MUTED = 1e-9  # digital silence, which says nothing of the room


class AudioRingBuffer:
    def __init__(self, length: int) -> None:
        self._length = length
        self._bytes = bytearray()
        self.start = self.end = 0

    def append(self, samples: Floats) -> None:
        self._bytes += samples.tobytes()
        self.end += len(samples)
        if (excess := self.end - self.start - self._length) > 0:
            del self._bytes[: excess * _WIDTH]
            self.start += excess

    def read(self, start: int, end: int) -> Floats:
        first, last = (max(0, offset - self.start) * _WIDTH for offset in (start, end))
        return np.frombuffer(self._bytes[first:last], np.float32)


def samples(ms: int) -> int:
    return ms * HEARING_RATE // 1000


def milliseconds(offset: int) -> int:
    return offset * 1000 // HEARING_RATE


@dataclass(frozen=True)
class Edge:
    at: int


class Began(Edge):
    pass


class Paused(Edge):
    pass


class Resumed(Edge):
    pass


class TurnDetector:
    def __init__(self) -> None:
        self.threshold = 0.5
        self.silence: int | None = None  # None: turns end only by `reset`
        self._powers: deque[float] = deque(maxlen=_RECENT_WINDOWS)
        self.reset()

    def reset(self) -> None:
        self.voice_end: int | None = None  # None between turns
        self._sound_end = 0
        self._paused = False
        self._run = 0

    @property
    def ends_at(self) -> int | None:
        """Where the turn ends, unless a window that ends by then is speech."""
        if self.voice_end is None or self.silence is None:
            return None
        return self._sound_end + max(self.silence, VAD_WINDOW)

    def is_pausing(self, end: int) -> bool:
        """The voice has stopped by `end`, but not yet for long enough to be a pause."""
        return self.voice_end is not None and self.voice_end < end and not self._paused

    def window(self, score: float, power: float, end: int) -> Edge | None:
        if power > _MUTED:
            self._powers.append(power)
        if self.voice_end is None:
            self._run = self._run + VAD_WINDOW if score >= self.threshold else 0
            if self._run < _ONSET:
                return None
            self.voice_end = self._sound_end = end
            return Began(end - self._run)
        if score >= self.threshold * (1 if self._paused else _HYSTERESIS):
            self.voice_end = self._sound_end = end
            was_paused, self._paused = self._paused, False
            return Resumed(end - VAD_WINDOW) if was_paused else None
        if end - self.voice_end <= _TAIL and self._stands_out(power):
            self._sound_end = end
        if not self._paused and end - self.voice_end >= PAUSE:
            self._paused = True
            return Paused(end)
        return None

    def _stands_out(self, power: float) -> bool:
        """Within 30 dB of the speech, and 15 dB above the room."""
        powers = self._powers
        return power > _MUTED and power > max(max(powers) / 1_000, min(powers) * 32)


LEAD_IN = samples(300)  # heard before speech, whatever padding the client asked to be told of
LONGEST_SEGMENT = samples(27_000)  # Whisper hears 30 s
TAPE_LENGTH = samples(32_000)  # the longest segment, with room to spare
SURE_SCORE = 0.9  # of the voice detector
_BREAKS = [
    (samples(length), samples(pause)) for length, pause in [(0, 1_500), (6_000, 150), (15_000, 0)]
]


def is_break(length: int, pause: int) -> bool:
    """A segment is closed at a pause. The longer it has grown, the shorter a pause will do."""
    return any(length >= least and pause >= needed for least, needed in _BREAKS)


def quietest(tape: AudioRingBuffer, end: int) -> int:
    """With no pause to cut at, take the quietest tenth of a second of the last eight."""
    start, tenth = end - samples(8_000), samples(100)
    energy = np.square(tape.read(start, end)).reshape(-1, tenth).sum(axis=1)
    return start + int(energy.argmin()) * tenth + tenth // 2
