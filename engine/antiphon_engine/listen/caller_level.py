"""Follows how loudly the caller speaks, so that talk far below that can be left out."""

import statistics
from collections import deque

from antiphon_engine.interfaces import HEARING_RATE, VAD_WINDOW

_WINDOW_SECONDS = VAD_WINDOW / HEARING_RATE
_SMOOTHED = 4  # windows
_REMEMBERED, _FEWEST = 250, 8  # windows of speech
_FAR_BELOW, _FAR_BELOW_AMID_TALK = 10 ** (-12 / 10), 10 ** (-9.5 / 10)
# So many windows of speech in a row, so much lower still, are not the caller's soft syllables.
_OTHERS_WINDOWS, _OTHERS_BELOW, _OTHERS_SECONDS = 5, 10 ** (-17 / 10), 20.0
_FAR_ABOVE = 10 ** (12 / 10)
# A caller who has moved away must be heard again. Talk in the background leaves few silences as
# long as the first figure, so only those count towards forgetting the level.
_SILENCE_SECONDS, _HOLD_SECONDS, _DB_A_SECOND = 1.0, 8.0, 2.0


class CallerLevel:
    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=_SMOOTHED)
        self._speech: deque[float] = deque(maxlen=_REMEMBERED)
        self._kept = self._speech.copy()  # as the last turn with words left it
        self._level = self._silence = self._all_silence = 0.0
        self._others_run, self._others_left = 0, 0.0

    @property
    def is_amid_talk(self) -> bool:
        """Says whether other people have been heard lately."""
        return self._others_left > 0

    def is_near(self, power: float, *, is_speech: bool, is_sure: bool) -> bool:
        """Takes each window's power. Returns whether it is loud enough to be the caller."""
        self._recent.append(power)
        self._silence = 0.0 if is_speech else self._silence + _WINDOW_SECONDS
        self._all_silence += _WINDOW_SECONDS * (self._silence > _SILENCE_SECONDS)
        faded = 10 ** (-max(0.0, self._all_silence - _HOLD_SECONDS) * _DB_A_SECOND / 10)
        smoothed = statistics.fmean(self._recent)
        least = self._level * (_FAR_BELOW_AMID_TALK if self.is_amid_talk else _FAR_BELOW)
        is_other = is_sure and smoothed < self._level * _OTHERS_BELOW * faded
        self._others_run = self._others_run + 1 if is_other else 0
        self._others_left -= _WINDOW_SECONDS
        if self._others_run >= _OTHERS_WINDOWS:
            self._others_left = _OTHERS_SECONDS
        if smoothed < least * faded:
            return False
        if is_sure:
            if smoothed < least or smoothed > self._level * _FAR_ABOVE > 0:
                self._speech.clear()  # the caller has moved, or was not the one who spoke before
            self._speech.append(smoothed)
            self._measure()
            self._all_silence = 0.0
        return True

    def end_turn(self, *, had_words: bool) -> None:
        """Keeps the level of a turn with words, and forgets that of a cough or a door."""
        if had_words:
            self._kept = self._speech.copy()
        else:
            self._speech = self._kept.copy()
            self._measure()

    def _measure(self) -> None:
        self._level = statistics.median(self._speech) if len(self._speech) >= _FEWEST else 0.0
