"""Declares an evaluation, as its JSON file holds it."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct


class ToolCall(Struct):
    name: str
    arguments: dict[str, Any]
    output: str
    response: int  # counted through the run; calls that share one were made together


class Exchange(Struct):
    """Records one turn, and all that answered it."""

    user: str | None  # None for a greeting, or a recording whose words are not known
    heard: str | None = None  # the server's transcript of a spoken turn
    reply: str = ""
    calls: list[ToolCall] = []
    interrupted: bool = False
    first_output_seconds: float | None = None  # from the turn's end to any words, sound or call
    input_tokens: int | None = None  # of the last response's prompt, if the server says


class Check(Struct):
    """Records the outcome of one `expect`."""

    turn: int | None  # from 1; None for the case's own
    failures: list[str]


class Run(Struct):
    passed: bool
    error: str | None  # why the call could not go on
    turns: list[Exchange]
    checks: list[Check]  # those that were reached


class CaseResult(Struct):
    name: str
    tags: list[str]
    check_count: int
    runs: list[Run]


class Score(Struct):
    runs: int
    runs_passed: int
    checks: int  # one that was not reached counts as failed
    checks_passed: int


class Results(Struct, kw_only=True):
    version: int = 1
    started: str
    script: str
    server: str
    passed: bool
    min_pass_rate: float
    total: Score
    tags: dict[str, Score]
    cases: list[CaseResult]


def score(cases: Sequence[CaseResult]) -> Score:
    runs = [run for case in cases for run in case.runs]
    return Score(
        runs=len(runs),
        runs_passed=sum(run.passed for run in runs),
        checks=sum(case.check_count * len(case.runs) for case in cases),
        checks_passed=sum(not check.failures for run in runs for check in run.checks),
    )
