"""Carries out one run of `antiphon eval`."""

import asyncio
import contextlib
import sys

import rich.progress
from rich.console import Console

from antiphon_bench import output, wire
from antiphon_bench.evaluation import report, script
from antiphon_bench.evaluation.dialogue import play
from antiphon_bench.evaluation.media import Media
from antiphon_bench.evaluation.results import CaseResult, Results, Run, score
from antiphon_bench.evaluation.script import Case
from antiphon_bench.options import EvalOptions
from antiphon_bench.own_server import own_server
from antiphon_bench.plan import Server
from antiphon_protocol.errors import CommandError


def run(options: EvalOptions) -> None:
    cases = _chosen(script.load(options.script), options)
    media = Media(options.script, cases)
    output.check_writable(options.json, options.html)
    with contextlib.ExitStack() as stack:
        room = f"--max-sessions={options.sessions}"
        server = Server(options.url or stack.enter_context(own_server(room)).url, options.api_key)
        asyncio.run(wire.check_reachable(server, {"type": "realtime"}))
        speaker = Server(options.speech_url, options.speech_key) if options.speech_url else server
        media.synthesise(speaker, options.speech_model, options.turn_timeout)
        results = evaluate(cases, media, server, options)
    output.write(results, report.page, options.json, options.html)
    report.show(results)
    sys.exit(0 if results.passed else 1)


def _chosen(cases: list[Case], options: EvalOptions) -> list[Case]:
    known = {label for case in cases for label in (case.name, *case.tags)}
    for label in options.only:
        if label not in known:
            hint = script.suggestion(label, known)
            raise CommandError(f"{options.script} has no case or tag {label!r}{hint}")
    wanted = set(options.only) or known
    return [case for case in cases if wanted & {case.name, *case.tags}]


def evaluate(cases: list[Case], media: Media, server: Server, options: EvalOptions) -> Results:
    started = output.timestamp()
    # Each round goes through every case, so that a server's bad minute is not charged to one.
    runs = asyncio.run(_play_all(cases * options.repeats, media, server, options))
    outcomes = [
        CaseResult(case.name, case.tags, case.check_count, runs[index :: len(cases)])
        for index, case in enumerate(cases)
    ]
    total, tags = score(outcomes), sorted({tag for case in cases for tag in case.tags})
    return Results(
        started=started,
        script=options.script,
        server=wire.name_of(server),
        passed=total.runs_passed / total.runs >= options.min_pass_rate,
        min_pass_rate=options.min_pass_rate,
        total=total,
        tags={tag: score([each for each in outcomes if tag in each.tags]) for tag in tags},
        cases=outcomes,
    )


async def _play_all(
    cases: list[Case], media: Media, server: Server, options: EvalOptions
) -> list[Run]:
    places = asyncio.Semaphore(options.sessions)
    console = Console(stderr=True)
    with rich.progress.Progress(
        console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Running", total=len(cases))

        async def play_in_turn(case: Case) -> Run:
            async with places:
                outcome = await play(case, media, server, options.turn_timeout)
            bar.advance(task)
            return outcome

        return await asyncio.gather(*map(play_in_turn, cases))
