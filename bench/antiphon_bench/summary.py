"""Puts a run into rows and sentences, for the terminal and the page alike."""

import statistics
from collections import Counter
from collections.abc import Iterator

import numpy as np

from antiphon_bench.figures import (
    COUNTS,
    MEANS,
    PERCENTILES,
    SHARES,
    TIMES,
    TRUSTED_TIMING_MS,
    missed,
)
from antiphon_bench.results import Entrant, Results, Round

_FAILURES_SHOWN = 5


def shown_round(entrant: Entrant) -> Round:
    """Picks a ramp's largest round that met the targets, or else its smallest."""
    rounds = sorted(entrant.rounds, key=lambda each: each.sessions)
    return next((each for each in reversed(rounds) if each.verdict == "met"), rounds[0])


def table(results: Results) -> list[list[str]]:
    """Returns the figures as rows, the heading first, with a column for each server."""
    rounds = {
        f"{entrant.server} {each.turn_detection}".strip(): each
        for entrant in results.entrants
        for each in (entrant.rounds if results.scenario == "pauses" else [shown_round(entrant)])
    }
    columns = [_column(each) for each in rounds.values()]
    labels = dict.fromkeys(label for column in columns for label in column)
    rows = [[label, *(column.get(label, "") for column in columns)] for label in labels]
    return [["", *rounds], *rows]


def _column(round: Round) -> dict[str, str]:
    figures = round.figures
    cells = {
        f"{label}: p50, p95, p99": ", ".join(f"{figures[f'{name}_p{p}']:.0f}" for p in PERCENTILES)
        + " ms"
        for name, label in TIMES.items()
        if f"{name}_p50" in figures
    }
    cells |= {label: f"{figures[name]:.0f} ms" for name, label in MEANS.items() if name in figures}
    cells |= {label: f"{figures[name]:.1%}" for name, label in SHARES.items() if name in figures}
    cells |= {label: f"{figures[name]:.0f}" for name, label in COUNTS.items() if name in figures}
    timed = [turn.stages for turn in round.samples.turns if turn.stages]
    for stage in timed[0] if timed else ():
        median = statistics.median(each.get(stage, 0) for each in timed)
        cells[f"Stage of the wait, p50: {stage}"] = f"{median * 1000:.0f} ms"
    return cells


def findings(results: Results) -> Iterator[str]:
    for entrant in results.entrants:
        for round in sorted(entrant.rounds, key=lambda each: each.sessions):
            yield from _about_round(entrant.server, round, results)
        if entrant.capacity is not None:
            is_floor = any(each.verdict == "inconclusive" for each in entrant.rounds)
            yield f"{entrant.server} holds {'at least ' * is_floor}{_calls(entrant.capacity)}."
    waits = [shown_round(each).figures.get("wait_p50") for each in results.entrants]
    if len(waits) == 2 and waits[0] and waits[1] and results.entrants[0].capacity is None:
        yield f"The first server's median wait is {waits[0] / waits[1]:.2f} of the second's."


def _about_round(server: str, round: Round, results: Results) -> Iterator[str]:
    figures, targets = round.figures, results.targets
    misses = [
        f"{name} is {figures[name]:g}, over {targets[name]:g}"
        if name in figures
        else f"nothing measured {name}"
        for name in missed(figures, targets)
    ]
    name = round.turn_detection or _calls(round.sessions)
    yield f"{server}, {name}: {'; '.join(misses) or 'every target met'}."
    if results.by_silence_alone and {"cut_offs", "silence_mean"} <= figures.keys():
        silences, shares = zip(*results.by_silence_alone, strict=True)
        alone = np.interp(figures["silence_mean"], silences, shares)
        yield (
            f"  It cut off {figures['cut_offs']:.0%} of the pauses. By the labels, silence alone "
            f"cuts off {alone:.0%} at the same mean."
        )
    causes = Counter(round.samples.failures + round.samples.refusal_causes)
    for failure, count in causes.most_common(_FAILURES_SHOWN):
        yield f"  {count} × {failure}"
    if (late := figures.get("timing_error_p99", 0)) > TRUSTED_TIMING_MS:
        yield (
            f"  The harness itself ran {late:.0f} ms late, so the server may be faster than this. "
            "Give it more --processes, or a machine of its own."
        )


def _calls(count: int) -> str:
    return f"{count} call{'s' * (count != 1)}"
