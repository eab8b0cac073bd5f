"""Ties a spoken reply's words to its sound, and estimates how much of it has been heard."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class _Phrase:
    text: str
    start_ms: float
    expected_ms: float


class Playback:
    def __init__(self, not_before: float, on_cut: Callable[[], None]) -> None:
        self._on_cut = on_cut  # told when sound that has been sent is not to be played
        self._phrases: list[_Phrase] = []
        self.runs_dry = not_before  # a player queues it behind earlier replies
        self._cut_ms: float | None = None
        self.length_ms = 0.0
        self._most_ms = math.inf  # what has been truncated does not come back
        self._acknowledged_ms: int | None = None
        self._ended = self._stopped = False
        self._whole = False  # all its sound has been sent

    @property
    def is_growing(self) -> bool:
        return bool(self.length_ms) and not (self._ended or self._stopped)

    @property
    def was_cut(self) -> bool:
        """Says whether it was stopped before its end."""
        is_short = self._cut_ms is not None and self._cut_ms < self.length_ms - 1
        return self._stopped and (is_short or not self._whole)

    def end(self, *, whole: bool) -> None:
        self._ended, self._whole = True, whole

    def add_words(self, text: str, expected_ms: int) -> None:
        self._phrases.append(_Phrase(text, self.length_ms, expected_ms))

    def add_sound(self, ms: float, now: float) -> None:
        self.length_ms += ms
        self.runs_dry = max(self.runs_dry, now) + ms / 1000

    def interrupt(self, now: float) -> None:
        """Cuts where a player would be that began at once, unless the client has said where."""
        if self._cut_ms is None and (now < self.runs_dry or not self._whole):
            self._cut_ms = self.length_ms - max(0.0, self.runs_dry - now) * 1000
        if now < self.runs_dry:
            self._on_cut()
        self.runs_dry, self._stopped = 0.0, True

    def truncate(self, ms: int) -> int:
        self._cut_ms = self._most_ms = min(ms, self.length_ms + 1, self._most_ms)
        if self.runs_dry:
            self._on_cut()
        self.runs_dry, self._stopped = 0.0, True
        return round(min(self._most_ms, self.length_ms))

    def acknowledge(self, ms: int) -> int:
        """Notes that the client has played this much, and may play more."""
        self._acknowledged_ms = max(self._acknowledged_ms or 0, min(ms, round(self.length_ms)))
        self._cut_ms = min(self._acknowledged_ms, self._most_ms)
        return self._acknowledged_ms

    @property
    def heard(self) -> str:
        """Gives the words up to the cut. Within a phrase they are taken to be evenly spread."""
        text = ""
        for index, phrase in enumerate(self._phrases):
            end_ms = self._end_ms(index)
            if self._cut_ms is not None and self._cut_ms < end_ms - 1:
                share = (self._cut_ms - phrase.start_ms) / max(end_ms - phrase.start_ms, 1)
                # A word counts once half of it has played.
                words = re.finditer(r"\s*(?:[\u3000-\u9fff]|[^\s\u3000-\u9fff]+)", phrase.text)
                reach = share * len(phrase.text)
                return text + "".join(word[0] for word in words if sum(word.span()) / 2 <= reach)
            text += phrase.text
        return text

    def _end_ms(self, index: int) -> float:
        if index + 1 < len(self._phrases):
            return self._phrases[index + 1].start_ms
        phrase = self._phrases[index]
        return self.length_ms if self._whole else phrase.start_ms + phrase.expected_ms
