"""Turns a gate's scores into the moments to speak: when a thing begins, and not while it lasts."""

import difflib
import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

# On a doubtful scene the score wavers about the threshold. So a thing begins only where the score
# is also this far above what is usual without it.
_RISE = 0.25
_RISE_SHARE = 0.6  # or this share of a low threshold, or of the room above a high usual score
_USUAL_SCORES = 15
_DOUBT = 0.1  # a first score this near the threshold may be only the scene


@dataclass
class Trigger:
    # The latest scores since the thing ended; none while it lasts. Those that waver over the
    # threshold count too, or the usual score would seem lower than it is.
    _quiet: deque[float] = field(default_factory=lambda: deque(maxlen=_USUAL_SCORES))
    is_new: bool = True  # so a thing that is there from the start is news
    _fired_ms: float | None = None
    _last_text: str = ""

    def begins(
        self, scores: Sequence[float], threshold: float, ms: float, cooldown_ms: int
    ) -> bool:
        """A thing that begins in the cooldown fires after it, if it is still there."""
        fires = False
        for score in scores:
            is_first, self.is_new = self.is_new, False
            if score >= threshold and (is_first or self._has_risen(score, threshold)):
                if self.has_cooled(ms, cooldown_ms):
                    fires = True
                    self._quiet.clear()
                    if is_first and score < threshold + _DOUBT:
                        self._quiet.append(score)  # or it would hide the real thing for good
            elif not self._quiet:
                if score < threshold:  # the thing has ended
                    self._quiet.append(score)
            elif score != self._quiet[-1]:  # a still scene repeats its score, which counts once
                self._quiet.append(score)
        if fires:
            self._fired_ms = ms
        return fires

    def is_news(self, text: str, likeness: float, ms: float) -> bool:
        """For a remark that the gate has written itself."""
        same = text == self._last_text
        if likeness < 1:
            same = (
                difflib.SequenceMatcher(None, text.lower(), self._last_text.lower()).ratio()
                >= likeness
            )
        if text and same:
            return False
        self._fired_ms, self._last_text = ms, text
        return True

    def said(self, text: str) -> None:
        """With no text, the gate itself has been silent, so the same words would be news again."""
        self._last_text = text

    def has_cooled(self, ms: float, cooldown_ms: int) -> bool:
        return self._fired_ms is None or not 0 <= ms - self._fired_ms < cooldown_ms

    def _has_risen(self, score: float, threshold: float) -> bool:
        if not self._quiet:
            return False
        # The usual score is held to the threshold, so that one that creeps up fires in the end.
        usual = min(statistics.median_low(self._quiet), threshold)
        return score - usual >= min(_RISE, threshold * _RISE_SHARE, (1 - usual) * _RISE_SHARE)
