"""Finds speech in a stream of audio, and cuts it into segments that a recogniser can take.

Every time is an offset in samples at 16 kHz. Nothing here reads a clock, so the result is the same
however the audio arrives.
"""

import enum
from collections import deque
from collections.abc import Callable

import numpy as np

from antiphon_engine.interfaces import HEARING_RATE, VAD_WINDOW, Segment
from antiphon_engine.listen.caller_level import CallerLevel
from antiphon_engine.util import Floats
from antiphon_protocol import limits

SAMPLES_A_MS = HEARING_RATE // 1000
SURE_SCORE = 0.9  # of the voice detector
_PAUSE = 3 * VAD_WINDOW  # 96 ms of quiet, after which the words so far are worth transcribing
_ONSET = 2 * VAD_WINDOW  # one window alone is a click; a lone "no" is four or more
_HYSTERESIS = 0.7  # speech goes on while the score keeps this share of the threshold
# A final "t" or "s" scores as silence. If it can be heard, the silence is counted from after it.
_TAIL = 5 * VAD_WINDOW
# A caller's last syllables are soft. Soft speech that lasts for longer is somebody else's, and
# once some has been heard, less is needed.
_SOFT_ENDING, _SOFT_ENDING_AMID_TALK, _USUAL_ENDING = (n * VAD_WINDOW for n in (24, 10, 2))
_RECENT_WINDOWS = 160
_MUTED = 1e-9  # digital silence, which says nothing of the room
_LEAD_IN = 300 * SAMPLES_A_MS  # heard before speech, whatever padding the client is told of
_FULL_SEGMENT, _LONGEST_SEGMENT = 27 * HEARING_RATE, 29 * HEARING_RATE  # Whisper hears 30 s
_KEPT = 32 * HEARING_RATE  # the longest segment, with room to spare
_WIDTH = 4  # bytes in a sample
# A pause closes a segment. The longer that has grown, the shorter a pause will do.
_BREAKS_MS = [(0, 1_500), (6_000, 150), (15_000, 0)]


class AudioRingBuffer:
    """The buffer holds the most recent audio of a stream, addressed by offset."""

    def __init__(self, kept: int = _KEPT) -> None:
        self._bytes, self._kept = bytearray(), kept
        self.start = self.end = 0

    def append(self, samples: Floats) -> None:
        self._bytes += samples.tobytes()
        self.end += len(samples)
        if (excess := self.end - self.start - self._kept) > 0:
            del self._bytes[: excess * _WIDTH]
            self.start += excess

    def read(self, start: int, end: int) -> Floats:
        first, last = (max(0, offset - self.start) * _WIDTH for offset in (start, end))
        return np.frombuffer(self._bytes[first:last], np.float32)

    def read_padded(self, start: int, end: int) -> Floats:
        """Reads with silence in the place of what the buffer does not hold."""
        samples, held = np.zeros(end - start, np.float32), self.read(start, end)
        at = max(0, self.start - start)
        samples[at : at + len(held)] = held
        return samples

    def move_end(self, end: int) -> None:
        """Drops what lies after `end`, or adds silence up to it."""
        self._bytes = bytearray(self.read_padded(end - self._kept, end).tobytes())
        self.start, self.end = end - self._kept, end


class SpeechEdge(enum.Enum):
    BEGAN = enum.auto()
    PAUSED = enum.auto()
    RESUMED = enum.auto()  # in the same segment
    RESUMED_AFTER_BREAK = enum.auto()  # the segment ended where the pause began, and another opens


class Segmenter:
    """A segmenter scores its `audio` a window at a time, and tracks the segment that is open."""

    def __init__(self, score: Callable[[Floats], float]) -> None:
        self._score, self.audio = score, AudioRingBuffer()
        self.scored = 0  # the offset up to which windows have been scored
        self._sure_at = 0  # and that of the last window that was surely speech
        self.caller: CallerLevel | None = None  # given, other people's talk counts as silence
        self._near_at = 0  # the end of the last window that was as loud as the caller
        self._powers: deque[float] = deque(maxlen=_RECENT_WINDOWS)
        self.reset(0)

    def reset(self, at: int) -> None:
        """Waits for speech to begin again. The next segment starts no earlier than `at`."""
        self.start = self.spoke_at = at  # of the open segment, and of the speech since a pause
        self.voice_end: int | None = None  # None until speech begins
        self.paused_at: int | None = None
        self._sound_end = self._run = 0

    @property
    def can_step(self) -> bool:
        return self.scored + VAD_WINDOW <= self.audio.end

    @property
    def is_speaking(self) -> bool:
        return self.voice_end is not None and self.paused_at is None

    @property
    def is_pausing(self) -> bool:
        """The voice has stopped, but not yet for long enough to be a pause."""
        return self.is_speaking and self.voice_end != self.scored

    @property
    def is_full(self) -> bool:
        """The segment must be cut, though the speaker has not paused."""
        return self.is_speaking and self.scored - self.start >= _FULL_SEGMENT

    def can_commit(self, since: int) -> bool:
        """Returns whether there is enough audio for a turn. The resampler holds back up to 2 ms."""
        return (self.audio.end - since) // SAMPLES_A_MS + 3 >= limits.SHORTEST_COMMIT_MS

    def is_break(self, at: int) -> bool:
        """Returns whether a pause that lasts until `at` closes the segment."""
        return (paused_at := self.paused_at) is not None and any(
            paused_at - self.start >= length * SAMPLES_A_MS and at - paused_at >= gap * SAMPLES_A_MS
            for length, gap in _BREAKS_MS
        )

    def turn_end(self, silence_ms: int | None) -> int | None:
        """Returns where that much silence ends the turn, unless speech comes first."""
        if self.voice_end is None or silence_ms is None:
            return None
        return self._sound_end + max(silence_ms * SAMPLES_A_MS, VAD_WINDOW)

    def step(self, threshold: float = 0.5) -> SpeechEdge | None:
        """Scores the next window, and returns the edge of speech that it reveals, if any."""
        self.scored = end = self.scored + VAD_WINDOW
        window = self.audio.read(end - VAD_WINDOW, end)
        if (power := float(np.square(window).mean())) > _MUTED:
            self._powers.append(power)
        if (score := self._score(window)) >= SURE_SCORE:
            self._sure_at = end
        if self._is_far(power, score, threshold):
            score = power = 0.0
        if self.voice_end is None:
            self._run = self._run + VAD_WINDOW if score >= threshold else 0
            if self._run < _ONSET:
                return None
            self.voice_end = self._sound_end = end
            self.spoke_at = end - self._run
            self.start = max(self.start, self.spoke_at - _LEAD_IN)
            return SpeechEdge.BEGAN
        if score >= threshold * (_HYSTERESIS if self.paused_at is None else 1):
            self.voice_end = self._sound_end = end
            return None if self.paused_at is None else self._resume(self.paused_at)
        if end - self.voice_end <= _TAIL and self._stands_out(power):
            self._sound_end = end
        if self.paused_at is None and end - self.voice_end >= _PAUSE:
            self.paused_at = end
            return SpeechEdge.PAUSED
        return None

    def read(self, end: int) -> Segment:
        """Returns the open segment up to `end`, even if the detector heard nothing in it."""
        start = max(self.start, end - _LONGEST_SEGMENT)
        return Segment(self.audio.read(start, end), surely_speech=self._sure_at > start)

    def cut(self, at: int | None = None) -> Segment:
        """Closes a full segment, by default in the quietest 100 ms of the last eight seconds."""
        if at is None:
            start, tenth = self.scored - 8 * HEARING_RATE, HEARING_RATE // 10
            energy = np.square(self.audio.read(start, self.scored)).reshape(-1, tenth).sum(axis=1)
            at = start + int(energy.argmin()) * tenth + tenth // 2
        segment, self.start = self.read(at), at
        return segment

    def _is_far(self, power: float, score: float, threshold: float) -> bool:
        """Returns whether the last window is the speech of somebody far from the microphone."""
        is_speech, is_sure = score >= threshold * _HYSTERESIS, score >= SURE_SCORE
        if not self.caller or self.caller.is_near(power, is_speech=is_speech, is_sure=is_sure):
            self._near_at = self.scored
            return False
        is_amid_talk = self.caller.is_amid_talk
        ending = _SOFT_ENDING_AMID_TALK if is_amid_talk else _SOFT_ENDING
        may_be_callers = self.is_speaking if is_amid_talk else self.voice_end is not None
        if not is_speech or (may_be_callers and self.scored - self._near_at <= ending):
            return False
        if self.is_speaking:
            self.voice_end = self._sound_end = min(self._sound_end, self._near_at + _USUAL_ENDING)
        return True

    def _resume(self, paused_at: int) -> SpeechEdge:
        self.spoke_at = self.scored - VAD_WINDOW
        if is_break := self.is_break(self.spoke_at):
            self.start = max(paused_at, self.spoke_at - _LEAD_IN)
        self.paused_at = None
        return SpeechEdge.RESUMED_AFTER_BREAK if is_break else SpeechEdge.RESUMED

    def _stands_out(self, power: float) -> bool:
        """Returns whether a sound is within 30 dB of the speech, and 15 dB above the room."""
        powers = self._powers
        return power > _MUTED and power > max(max(powers) / 1_000, min(powers) * 32)
