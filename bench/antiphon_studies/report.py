"""Prints a study's figures."""

import statistics
from collections.abc import Sequence

from antiphon_bench.own_server import OwnServer
from antiphon_bench.records import Turn


def row(name: str, value: str) -> None:
    print(f"{name:<48}{value}", flush=True)


def ms(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms"


def spread(seconds: Sequence[float]) -> str:
    if not seconds:
        return "none"
    return f"median {ms(statistics.median(seconds))}, longest {ms(max(seconds))}, of {len(seconds)}"


def memory(own: OwnServer) -> str:
    return "gateway {:.0f} MiB, engine {:.0f} MiB".format(*own.memory_mib())


def median_wait(turns: Sequence[Turn]) -> float:
    return statistics.median(turn.wait for turn in turns if turn.wait is not None)


def conversation(turns: Sequence[Turn]) -> None:
    row("Wait", spread([turn.wait for turn in turns if turn.wait is not None]))
    row("Replies that stalled", f"{sum(bool(turn.stalls) for turn in turns)} of {len(turns)}")
    timed = [turn.stages for turn in turns if turn.stages]
    for stage in timed[0] if timed else ():
        row(f"  stage: {stage}", ms(statistics.median(each[stage] for each in timed)))
