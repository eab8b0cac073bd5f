"""Turns a round's samples into named figures, which targets put ceilings on."""

import difflib
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from antiphon_bench.records import Samples
from antiphon_bench.words import word_errors
from antiphon_protocol.errors import CommandError

Figures = dict[str, float]
Verdict = Literal["met", "missed", "inconclusive"]

PERCENTILES = (50, 95, 99)
TIMES = {  # in milliseconds, as NAME_p50 and so on
    "wait": "Wait for the first sound",
    "stall": "Length of a stall",
    "stop": "Time to stop on an interruption",
    "gate_lag": "Gate lag",
    "steer_lag": "Time for a steer to show",
    "refusal": "Time to refuse a call",
    "timing_error": "The harness's own timing error",
}
SHARES = {
    "stalled": "Replies that stalled",
    "false_stops": "Replies stopped with nobody speaking",
    "cut_offs": "Pauses cut off",
    "late_chunks": "Video chunks that came late",
    "word_errors": "Word errors",
}
COUNTS = {
    "calls": "Calls admitted, in all",
    "refused": "Calls refused",
    "turns": "Turns",
    "cut_in": "Turns answered before they ended",
    "failures": "Failures",
}
MEANS = {"silence_mean": "Mean silence at the end of a turn"}  # in milliseconds
TRUSTED_TIMING_MS = 50.0

_NAMES = [*(f"{name}_p{rank}" for name in TIMES for rank in PERCENTILES), *MEANS, *SHARES, *COUNTS]


def times_of(samples: Samples) -> dict[str, list[float]]:
    return {
        "wait": [turn.wait for turn in samples.turns if turn.wait is not None],
        "stall": [stall for turn in samples.turns for stall in turn.stalls],
        "stop": samples.stops,
        "gate_lag": samples.gate_lags,
        "steer_lag": samples.steer_lags,
        "refusal": samples.refusals,
        "timing_error": samples.timing_errors,
    }


def figures_of(samples: Samples) -> Figures:
    """Returns a round's figures, less any with nothing to measure it by."""
    turns = samples.turns
    figures: Figures = {
        f"{name}_p{rank}": round(float(np.percentile(times, rank)) * 1000, 1)
        for name, times in times_of(samples).items()
        for rank in (PERCENTILES if times else ())
    }
    if turns:
        figures["stalled"] = sum(bool(turn.stalls) for turn in turns) / len(turns)
        figures["false_stops"] = sum(turn.false_stop for turn in turns) / len(turns)
        figures |= {"turns": len(turns), "cut_in": sum(turn.cut_in for turn in turns)}
    if samples.holds:
        figures["cut_offs"] = samples.cut_offs / samples.holds
    if samples.silences:
        figures["silence_mean"] = round(float(np.mean(samples.silences)) * 1000, 1)
    if chunks := samples.video_stalls:
        figures["late_chunks"] = sum(late > 0 for late in chunks) / len(chunks)
    known = [turn for turn in turns if turn.words]
    if any(turn.heard is not None for turn in known):  # or the server sends no transcripts
        said, heard = zip(*((turn.words or "", turn.heard or "") for turn in known), strict=True)
        figures["word_errors"] = word_errors(said, heard)
    counts = samples.admitted, len(samples.refusals), len(samples.failures)
    return figures | dict(zip(("calls", "refused", "failures"), counts, strict=True))


def parse_targets(given: Sequence[str]) -> Figures:
    targets = {}
    for each in given:
        name, _, ceiling = (part.strip() for part in each.partition("="))
        if name not in _NAMES:
            near = difflib.get_close_matches(name, _NAMES, 1, cutoff=0)[0]
            raise CommandError(f"--target has no figure {name!r}; did you mean '{near}'?")
        try:
            targets[name] = float(ceiling.removesuffix("%")) / (100 if "%" in ceiling else 1)
        except ValueError:
            targets[name] = math.nan
        if not math.isfinite(targets[name]):
            raise CommandError(f"--target {each} needs a number, as in wait_p95=2000.")
    return targets


def missed(figures: Figures, targets: Figures) -> list[str]:
    """Lists the missed targets. One with no figure was not shown to hold, and so is missed."""
    return [name for name, ceiling in targets.items() if figures.get(name, math.inf) > ceiling]


def verdict(figures: Figures, targets: Figures) -> Verdict:
    """Judges a round. A late harness only makes a server look slower, so it excuses only a miss."""
    if not missed(figures, targets):
        return "met"
    is_trusted = figures.get("timing_error_p99", 0) <= TRUSTED_TIMING_MS
    return "missed" if is_trusted else "inconclusive"
