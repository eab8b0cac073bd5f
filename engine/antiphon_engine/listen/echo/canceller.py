"""Cancels an echo whose delay is unknown, and differs from one reply to the next.

Sound passes untouched unless the reference is found in it. Every time is an offset in samples on
the microphone's clock, so the result is the same however the audio is cut.
"""

import math

import numpy as np

from antiphon_engine.interfaces import HEARING_RATE
from antiphon_engine.listen.echo.delay import match_scores, stands_out
from antiphon_engine.listen.echo.gate import DoubleTalkDetector, Levels
from antiphon_engine.listen.echo.path import BLOCK, PARTITIONS, EchoPath
from antiphon_engine.listen.echo.reference import KEPT, Reference
from antiphon_engine.listen.segmenter import AudioRingBuffer
from antiphon_engine.util import Floats
from antiphon_protocol.audio import AudioFormat

# The delay is negative if the microphone's sound was sent ahead of its time.
_SHORTEST_DELAY, _LONGEST_DELAY = -HEARING_RATE // 4, 5 * HEARING_RATE // 4
_LEAD = BLOCK // 2  # the filter begins before the strongest arrival, which may not be the first
_TAIL = 20 * BLOCK  # for which a room rings
# A new sound is held back until there is enough of it to look for, and longer if it may be a match.
_BEFORE_ONSET, _LOOKAHEAD, _LONGEST_LOOKAHEAD = 4 * BLOCK, 6 * BLOCK, 20 * BLOCK
_FIRST_LOOKAHEAD = 10 * BLOCK  # for the start of a reply, which may be one vowel
_REVIEWED, _REVIEW_GAP = 32 * BLOCK, 16 * BLOCK
_RISE = 4.0  # in power, over the room and over the last sound that was looked for
_FADING, _FADING_IN_QUIET = 0.98, 0.7  # of that last sound, in a block
_LEAST_POWER, _NOISE_RISE = 1e-8, 1.02
# Match scores, which grow with the length of a true match. Unrelated speech seldom reaches the
# second, which is enough on a line that is known to have an echo.
_SURE, _LIKELY, _POSSIBLE = 10.0, 7.2, 5.8
_FIRST_SOUND = 2 * HEARING_RATE  # by this far into a reply, any echo of it has come
_STRONGER = 1.5  # than the match at the delay in use, for another to take its place
_SAME_PATH = 48  # samples by which the strongest arrival may move, and the filter follow it
_HANGOVER = 25 * BLOCK
_DROWNED = 10.0  # an echo with so many times the power of the loudest sound beside it
_ECHO_LIKENESS = 0.8  # the correlation with the filter's estimate, above which it is only louder
_NEVER = 1 << 62


class EchoCanceller:
    def __init__(self) -> None:
        self._heard, self._reference = AudioRingBuffer(KEPT), Reference()
        self._path, self._detector = EchoPath(), DoubleTalkDetector()
        self._has_echo = False  # one has been found, in this reply or an earlier one
        self._at = 0  # the sound before this has been given back
        self._delay: int | None = None  # None while no echo is being cancelled
        self._stopped_at, self._plays_on = _NEVER, False  # the player was told to stop, and has not
        self._lost_at = self._review_at = self._open_until = 0
        self._noise, self._searched_power, self._callers_power = math.inf, 0.0, 0.0
        self._lookahead = _LOOKAHEAD

    def play(self, data: bytes, format: AudioFormat, *, follows: bool) -> None:
        follows = follows and self._reference.began is not None
        self._reference.add(data, format, None if follows else self._heard.end)
        if not follows:
            self._stopped_at, self._plays_on = _NEVER, False

    def stop(self) -> None:
        """Notes that the player should stop. If it plays on, its echo will be found again."""
        self._stopped_at = min(self._stopped_at, self._heard.end)

    def process(self, samples: Floats) -> Floats:
        """Takes up to a second of sound. Over a reply, it holds back the start of a new one."""
        self._heard.append(samples)
        blocks, reference = [np.zeros(0, np.float32)], self._reference
        while reference.began is not None:
            if self._at >= reference.end + (self._delay or _LONGEST_DELAY) + _TAIL:
                reference.began = self._delay = None
            elif (block := self._next_block()) is None:
                return np.concatenate(blocks)
            else:
                blocks.append(block)
                self._at += BLOCK
        return np.concatenate([*blocks, self.flush()])

    def flush(self) -> Floats:
        """Returns what has been held back."""
        start, self._at = self._at, self._heard.end
        return self._heard.read(start, self._at)

    def _next_block(self) -> Floats | None:
        at, end = self._at, self._at + BLOCK
        if end > self._heard.end:
            return None
        if self._delay is not None and at >= self._stop_heard_at(self._delay):
            self._delay, self._lost_at, self._searched_power = None, at, 0.0
        heard = self._heard.read(at, end)
        power = float(heard @ heard) / BLOCK
        noise = max(min(self._noise * _NOISE_RISE, power), _LEAST_POWER)
        has_sound = power > _RISE * noise
        if self._delay is None:
            is_new = has_sound and power > _RISE * self._searched_power
        else:
            is_new = at >= self._open_until and self._detector.exceeds(self._levels(at))
        if is_new:
            if not self._search_ahead():
                return None
        elif has_sound and at >= self._review_at:
            self._search(min(max(end - _REVIEWED, self._lost_at), end - _LOOKAHEAD), end)
        self._noise = noise
        self._searched_power *= _FADING if has_sound else _FADING_IN_QUIET
        return heard if self._delay is None else self._cancelled(heard)

    def _search_ahead(self) -> bool:
        """Looks for a new sound in the reference. Returns False if more of it is needed first."""
        while (end := self._at + self._lookahead) <= self._heard.end:
            is_unsure = self._search(self._at - _BEFORE_ONSET, end)
            if not is_unsure or self._lookahead >= _LONGEST_LOOKAHEAD:
                blocks = self._heard.read(self._at, end).reshape(-1, BLOCK)
                self._searched_power = float(np.square(blocks).mean(axis=1).max())
                self._lookahead = _LOOKAHEAD
                return True
            self._lookahead += 2 * BLOCK
        return False

    def _search(self, start: int, end: int) -> bool:
        """Takes up any match for this stretch. Returns whether more sound might give one."""
        at, old = self._at, self._delay
        self._review_at = at + _REVIEW_GAP
        played = self._reference.read(start - _LONGEST_DELAY, end - _SHORTEST_DELAY)
        scores = match_scores(self._heard.read_padded(start, end), played)
        best = int(scores.argmax())
        is_early = at < min((self._reference.began or 0) + _FIRST_SOUND, self._stopped_at)
        is_expected = self._has_echo and (is_early or old is not None)
        is_sure = scores[best] >= _SURE and stands_out(scores)
        if not (scores[best] >= _LIKELY if is_expected else is_sure):
            may_grow = scores[best] >= _POSSIBLE or end - at < _FIRST_LOOKAHEAD
            return is_early and old is None and bool(may_grow)
        own = max(0, _LONGEST_DELAY - (old or 0) - _SAME_PATH)
        if old is None or scores[best] > _STRONGER * scores[own : own + 2 * _SAME_PATH].max():
            self._align(_LONGEST_DELAY - best, start)
        if self._detector.is_new and is_sure:
            self._detector.learn(map(self._levels, range(start, end, BLOCK)))
        return False

    def _align(self, delay: int, start: int) -> None:
        """Takes up a delay, at which the sound from `start` has been found."""
        self._delay, self._has_echo = delay, True
        self._plays_on = self._plays_on or self._at >= self._stop_heard_at(delay)
        self._path.realign(self._played(self._at - BLOCK, PARTITIONS + 1))
        for at in range(start, self._at, BLOCK):
            self._detector.advance(self._levels(at), is_echo=False)

    def _stop_heard_at(self, delay: int) -> int:
        return _NEVER if self._plays_on else self._stopped_at + delay + _TAIL

    def _cancelled(self, heard: Floats) -> Floats:
        cleaned, echo = self._path.cancel(heard, self._played(self._at, 2))
        is_alike = float(heard @ echo) > _ECHO_LIKENESS * math.sqrt((heard @ heard) * (echo @ echo))
        levels = self._levels(self._at)
        power, was_open = float(levels.heard.sum()), self._at < self._open_until
        if not is_alike and self._detector.exceeds(levels):
            self._open_until = self._at + _HANGOVER
            self._callers_power = max(power, self._callers_power * was_open)
        elif power > _DROWNED * self._callers_power:
            self._open_until = 0  # a rustle must not let the next word's echo through
        is_open = self._at < self._open_until
        self._detector.advance(levels, is_echo=is_alike or not is_open)
        return cleaned if is_open else np.zeros_like(cleaned)

    def _levels(self, at: int) -> Levels:
        heard = self._heard.read_padded(at - BLOCK, at + BLOCK)
        return self._detector.levels(heard, self._played(at, 2))

    def _played(self, at: int, blocks: int) -> Floats:
        """Returns so many blocks of the reference, of which the last is heard from `at`."""
        end = at + BLOCK + _LEAD - (self._delay or 0)
        return self._reference.read(end - blocks * BLOCK, end)
