"""Gives each server its rounds in turn, so that a machine's changes of speed fall on both."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from antiphon_bench.figures import Figures, figures_of, verdict
from antiphon_bench.options import MOST_SESSIONS
from antiphon_bench.plan import Plan, Server, merged
from antiphon_bench.records import Samples
from antiphon_bench.results import Entrant, Round

Gather = Callable[[Plan], Samples]


def race(
    plan: Plan, lanes: Sequence[tuple[Server, Entrant]], targets: Figures, gather: Gather
) -> None:
    """Runs the rounds. Two servers go A, B, B, A, with the same callers saying the same things."""
    halves = [lanes, lanes[::-1]] if len(lanes) > 1 else [lanes]
    totals = {id(entrant): Samples() for _, entrant in lanes}
    seconds = plan.seconds / len(halves)
    for half, order in enumerate(halves):
        for server, entrant in order:
            samples = gather(replace(plan, server=server, seconds=seconds, seed=half))
            for turn in samples.turns:
                turn.at += half * seconds
            totals[id(entrant)] += samples
    for _, entrant in lanes:
        entrant.rounds.append(_round(plan.sessions, totals[id(entrant)], targets))


def ramp(
    plan: Plan, lanes: Sequence[tuple[Server, Entrant]], targets: Figures, gather: Gather
) -> None:
    while due := [lane for lane in lanes if lane[1].capacity is None]:
        for server, entrant in due:
            if sessions := next_count(entrant.rounds, plan.sessions):
                samples = gather(replace(plan, server=server, sessions=sessions))
                entrant.rounds.append(_round(sessions, samples, targets))
            else:
                entrant.capacity = _most_held(entrant.rounds)


def sweep(
    plan: Plan, lanes: Sequence[tuple[Server, Entrant]], targets: Figures, gather: Gather
) -> None:
    """Gives each server a round for each way of detecting turns."""
    for name, detection in plan.detections.items():
        heard = {"turn_detection": detection | {"create_response": False}}
        settings = merged(plan.settings, {"audio": {"input": heard}})
        for server, entrant in lanes:
            samples = gather(replace(plan, server=server, settings=settings))
            round = _round(plan.sessions, samples, targets)
            entrant.rounds.append(replace(round, turn_detection=name))


def next_count(rounds: Sequence[Round], first: int) -> int | None:
    """Doubles until a round fails, and then halves the gap down to one call in twenty."""
    held = _most_held(rounds)
    failed = min((each.sessions for each in rounds if each.verdict != "met"), default=None)
    if failed is None:
        return (2 * held or first) if held < MOST_SESSIONS else None
    return (held + failed) // 2 if failed - held > max(1, held // 20) else None


def _most_held(rounds: Sequence[Round]) -> int:
    return max((each.sessions for each in rounds if each.verdict == "met"), default=0)


def _round(sessions: int, samples: Samples, targets: Figures) -> Round:
    figures = figures_of(samples)
    return Round(sessions, verdict(figures, targets), figures, samples)
