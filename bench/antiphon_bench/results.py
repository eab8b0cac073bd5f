"""Declares a whole run, as its JSON file holds it."""

from typing import Any

from msgspec import Struct

from antiphon_bench.acoustics import Acoustics
from antiphon_bench.figures import Figures, Verdict
from antiphon_bench.records import Samples


class Round(Struct):
    sessions: int
    verdict: Verdict
    figures: Figures
    samples: Samples
    turn_detection: str = ""  # in the pauses scenario, which has a round for each


class Entrant(Struct):
    server: str
    rounds: list[Round] = []
    capacity: int | None = None  # of a ramp: the most calls that met the targets


class Results(Struct, kw_only=True):
    version: int = 1
    started: str
    machine: str  # the harness's
    scenario: str
    seconds: float
    settings: dict[str, Any]
    targets: Figures
    entrants: list[Entrant]
    acoustics: Acoustics = Acoustics()
    by_silence_alone: list[tuple[float, float]] = []  # milliseconds, and the share cut off

    @property
    def verdict(self) -> Verdict:
        """The first server alone is judged. A ramp has met its targets if any round did."""
        verdicts = [each.verdict for each in self.entrants[0].rounds]
        if "met" in verdicts:
            return "met"
        return "inconclusive" if "inconclusive" in verdicts else "missed"
