"""Finds, in the scores of a request's questions, the moments that are worth an alert."""

import statistics
from dataclasses import dataclass, field

from antiphon_protocol import link

# On a doubtful scene the score wavers about the threshold. So a thing is seen only where the score
# is also this far above what is usual without it.
_RISE = 0.3
_RISE_SHARE = 0.7  # or this share of a low threshold, or of the room above a high usual score
_SURE = 0.2  # this far above the threshold, a score needs no rise
_USUAL_SCORES = 15
_DOUBT = 0.15  # a first score this near the threshold may be only the scene
_STAYS = 0.8  # of the threshold, for a thing that has been seen
# A thing is covered for a moment, or a flash hides it. Only after this long is it new again.
_NEW_AGAIN_MS = 3_000
_GONE_MS = 900  # so at a frame a second, it takes two frames


@dataclass
class Sighting:
    """Says whether one question's thing is in view."""

    is_seen: bool = False
    was_seen: bool = False  # on either of the last two frames, since a flash may spoil one
    level: float = 0.0  # the latest score with it
    is_faint: bool = False  # it is seen, but much less clearly than the time before
    usual: list[float] = field(default_factory=list)  # the latest scores without it

    def add(self, score: float, threshold: float) -> bool | None:
        """Returns None for a doubtful score, which shows neither the thing nor its absence."""
        # The usual score is held to the threshold, so that one that creeps up fires in the end.
        usual = min(statistics.median_high(self.usual or [0.0]), threshold)
        if self.usual:
            rise = min(_RISE, threshold * _RISE_SHARE, (1 - usual) * _RISE_SHARE)
            least = min(max(threshold, usual + rise), threshold + _SURE)
            stays = max(threshold * _STAYS, usual + rise / 2)
        else:
            least = threshold + min(_DOUBT, threshold / 3, (1 - threshold) / 3)
            stays = threshold * _STAYS
        if self.is_seen:
            least = stays
        elif self.was_seen:  # after a flash, it is more like itself than the scene
            least = min(least, max(stays, min(threshold, (usual + self.level) / 2)))
        self.is_seen, self.was_seen = score >= least, score >= least or self.is_seen
        self.is_faint = self.is_seen and score < self.level * _STAYS
        self.level = score if self.is_seen else self.level
        # A still scene repeats its score, which counts once.
        if not self.is_seen and [score] != self.usual[-1:]:
            self.usual = [*self.usual, score][-_USUAL_SCORES:]
        return self.is_seen or (False if score < threshold else None)


@dataclass
class Trigger:
    """Fires once for each time that some of a request's questions get the answers waited for."""

    questions: list[int]  # their places in the rule
    lasts_ms: float
    new_again_ms: float
    has_fired: bool = False
    met_at: float | None = None
    broken_at: float | None = None
    misses: int = 0  # frames since then
    was_met: bool = False  # on the last frame

    def is_due(self, is_met: bool, ms: float, *, is_faint: bool) -> bool:
        was_met, self.was_met = self.was_met, is_met
        if not is_met:
            self.misses += 1
            self.broken_at = ms if self.broken_at is None else self.broken_at
        elif was_met:
            self.misses = 0
        # However slow the frames are, one of them may be only a moment's cover.
        is_over = self.misses > bool(self.new_again_ms)
        if is_over and abs(ms - (self.broken_at or 0)) >= self.new_again_ms:
            self.has_fired, self.met_at = False, None
        # One faint frame, in the midst of a thing's absence, does not show that it never left.
        if not is_met or (is_faint and self.has_fired and self.misses > 1):
            return False
        self.broken_at, self.misses = None, 0
        self.met_at = ms if self.met_at is None else min(ms, self.met_at)
        return not self.has_fired and ms - self.met_at >= self.lasts_ms


def triggers_of(rule: link.Rule) -> list[Trigger]:
    """Each of several alternatives has its own, so that one that stays hides no other."""
    places = list(range(len(rule.questions)))
    triggers = []
    for group in [places] if rule.needs_all else [[at] for at in places]:
        absences = [rule.questions[at].wants_no for at in group]
        lasts_ms = max(rule.seconds * 1000, _GONE_MS * any(absences))
        trigger = Trigger(group, lasts_ms, 0 if all(absences) else _NEW_AGAIN_MS)
        trigger.has_fired = all(absences) and not rule.seconds  # only what was there can go
        triggers.append(trigger)
    return triggers
