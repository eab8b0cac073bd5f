"""Puts an evaluation into rows and sentences, for the terminal and the page."""

from collections import Counter
from collections.abc import Iterator
from html import escape

from antiphon_bench import output
from antiphon_bench.evaluation.checks import written
from antiphon_bench.evaluation.results import CaseResult, Results, Run, Score, score
from antiphon_bench.page import document, table

_QUOTED_CHARS = 200


def show(results: Results) -> None:
    failures = [line for case in results.cases for line in _case_failures(case)]
    output.show(_rows(results), [*failures, _verdict(results)])


def page(results: Results) -> str:
    about = f"{results.script} against {results.server}, {results.started}. {_verdict(results)}"
    body = [f"<p>{escape(about)}</p>", table(_rows(results))]
    for case in results.cases:
        body.append(f"<h2>{escape(case.name)}</h2>")
        for number, run in enumerate(case.runs, 1):
            state, outcome = ("", "passed") if run.passed else (" open", "failed")
            text = "\n".join([*_transcript(run), "", *_failures(run)]).strip()
            body.append(
                f"<details{state}><summary>Run {number} {outcome}</summary>"
                f"<pre>{escape(text)}</pre></details>"
            )
    return document("Agent evaluation", results.version, "\n".join(body))


def _rows(results: Results) -> list[list[str]]:
    return [
        ["", "Runs passed", "Checks passed"],
        *(_row(case.name, score([case])) for case in results.cases),
        *(_row(f"Tag: {tag}", each) for tag, each in results.tags.items()),
        _row("All", results.total),
    ]


def _row(label: str, each: Score) -> list[str]:
    return [label, _share(each.runs_passed, each.runs), _share(each.checks_passed, each.checks)]


def _share(part: int, whole: int) -> str:
    # It rounds down, so that 100% is never shown beside a failure.
    return f"{part} of {whole} ({100 * part // whole}%)"


def _verdict(results: Results) -> str:
    share = _share(results.total.runs_passed, results.total.runs)
    outcome = "Passed" if results.passed else "Failed"
    return f"{outcome}: {share} runs passed, and {100 * results.min_pass_rate:g}% must."


def _case_failures(case: CaseResult) -> Iterator[str]:
    causes = Counter(cause for run in case.runs for cause in _failures(run))
    if causes:
        yield f"{case.name}:"
    yield from (f"  {count} × {cause}" for cause, count in causes.items())


def _failures(run: Run) -> Iterator[str]:
    for check in run.checks:
        if check.failures and check.turn is None:
            yield f"Whole call: {' '.join(check.failures)}"
        elif check.failures and check.turn:
            reply = run.turns[check.turn - 1].reply
            quoted = reply[:_QUOTED_CHARS] + "…" * (len(reply) > _QUOTED_CHARS)
            yield f"Turn {check.turn}: {' '.join(check.failures)} Reply: “{quoted}”"
    if run.error is not None:
        yield f"Turn {len(run.turns)}: {run.error}" if run.turns else run.error


def _transcript(run: Run) -> Iterator[str]:
    for number, turn in enumerate(run.turns, 1):
        yield f"Turn {number}"
        if turn.user:
            yield f"  User: {turn.user}"
        if turn.heard is not None:
            yield f"  Heard as: {turn.heard}"
        yield from (f"  Call: {written(call)} → {call.output}" for call in turn.calls)
        if turn.reply:
            yield f"  Agent{' (interrupted)' * turn.interrupted}: {turn.reply}"
