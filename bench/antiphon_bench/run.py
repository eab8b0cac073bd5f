"""Carries out one run of `antiphon bench`."""

import asyncio
import contextlib
import functools
import os
import platform
import sys
from typing import Any

import rich.progress
from msgspec.structs import replace
from rich.console import Console

from antiphon_bench import crowd, output, pauses, race, scenery, speech, summary, wire
from antiphon_bench.acoustics import Acoustics
from antiphon_bench.figures import Figures, parse_targets
from antiphon_bench.options import MOST_SESSIONS, BenchOptions
from antiphon_bench.own_server import own_server
from antiphon_bench.page import page
from antiphon_bench.plan import Plan, Server, merged, voice_settings
from antiphon_bench.records import Samples
from antiphon_bench.results import Entrant, Results
from antiphon_client.internal.files import read_frames
from antiphon_protocol.errors import CommandError

_EXIT_STATUSES = {"met": 0, "missed": 1, "inconclusive": 3}
_LAG_MS = 5_000


def run(options: BenchOptions) -> None:
    plan, targets = _plan(options), _targets(options)
    output.check_writable(options.json, options.html)
    with contextlib.ExitStack() as stack:
        url = options.url or stack.enter_context(own_server(*_own_flags(options))).url
        servers = [Server(url, options.api_key)]
        servers += [Server(options.against, options.against_key)] if options.against else []
        results = measure(plan, _by_name(servers), targets, options.processes, ramp=options.ramp)
    show(results)
    output.write(results, page, options.json, options.html)
    sys.exit(_EXIT_STATUSES[results.verdict])


def measure(
    plan: Plan, servers: dict[str, Server], targets: Figures, processes: int = 1, *, ramp: bool
) -> Results:
    for server in servers.values():
        asyncio.run(wire.check_reachable(server, plan.settings))
    results = Results(
        started=output.timestamp(),
        machine=f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        scenario=plan.scenario,
        seconds=plan.seconds,
        settings=plan.settings,
        targets=targets,
        entrants=[Entrant(name) for name in servers],
        acoustics=plan.acoustics,
        by_silence_alone=pauses.by_silence_alone(plan.labelled),
    )
    lanes = list(zip(servers.values(), results.entrants, strict=True))
    gather = functools.partial(_gather, processes=processes)
    rounds = race.sweep if plan.detections else race.ramp if ramp else race.race
    rounds(plan, lanes, targets, gather)
    return results


def show(results: Results) -> None:
    output.show(summary.table(results), summary.findings(results))


def _plan(options: BenchOptions) -> Plan:
    frames = read_frames(options.video) if options.video else []
    if not frames and options.scenario in ("camera", "watch"):
        frames = [frame for scene in scenery.scenes() for frame in scene]
    settings = voice_settings(options.silence_ms, options.reply_tokens)
    if options.telephone:
        law = {"format": {"type": "audio/pcmu"}}
        settings = merged(settings, {"audio": {"input": law, "output": law}})
    plan = Plan(
        server=Server(""),
        script=speech.recordings(options.recordings or [str(speech.QUESTIONS)]),
        settings=merged(settings, options.session),
        scenario=options.scenario,
        sessions=options.sessions,
        seconds=options.seconds or (1_800 if options.scenario == "soak" else 100),
        interruptions=options.interruptions,
        frames=frames,
        tool_outputs=options.tool_outputs,
        acoustics=Acoustics(options.echo, options.echo_ms, options.noise_db, options.telephone),
    )
    return _with_pauses(plan, options) if options.scenario == "pauses" else plan


def _with_pauses(plan: Plan, options: BenchOptions) -> Plan:
    if not options.labelled_turns:
        raise CommandError("--scenario pauses needs --labelled-turns FOLDER.")
    if options.ramp:
        raise CommandError("--scenario pauses plays each turn once, so it has no --ramp.")
    turns = pauses.labelled_turns(options.labelled_turns)
    detections: dict[str, dict[str, Any]] = {f"server_vad, {options.silence_ms} ms": {}}
    for eagerness in ("high", "medium", "low"):
        detections[f"semantic_vad, {eagerness}"] = {"type": "semantic_vad", "eagerness": eagerness}
    if "turn_detection" in options.session.get("audio", {}).get("input", {}):
        detections = {"as in --session": {}}
    seconds = round(sum(turn.end + 1 for turn in turns) / plan.sessions)
    return replace(plan, labelled=turns, detections=detections, seconds=seconds)


def _targets(options: BenchOptions) -> Figures:
    targets = parse_targets(options.target)
    if options.ramp and not targets:
        usual: dict[str, Figures] = {
            "watch": {"gate_lag_p95": _LAG_MS},
            "video": {"late_chunks": 0.05},
        }
        targets = usual.get(options.scenario, {"wait_p95": 4 * options.silence_ms, "stalled": 0.05})
    return {"failures": 0.0, "refused": 0.0} | targets


def _own_flags(options: BenchOptions) -> list[str]:
    """A ramp is to find the limit, and so must not be stopped by the usual one."""
    return [f"--max-sessions={MOST_SESSIONS if options.ramp else options.sessions}"]


def _by_name(servers: list[Server]) -> dict[str, Server]:
    named: dict[str, Server] = {}
    for server in servers:
        name = wire.name_of(server)
        named[f"{name} again" if name in named else name] = server
    return named


def _gather(plan: Plan, processes: int) -> Samples:
    columns = rich.progress.Progress.get_default_columns()[1:]
    label = rich.progress.TextColumn("{task.description}", markup=False)
    console = Console(stderr=True)
    with rich.progress.Progress(label, *columns, console=console, auto_refresh=False) as bar:
        description = f"{wire.name_of(plan.server)}, {plan.sessions} at once"
        task = bar.add_task(description, total=plan.seconds)
        return crowd.gather(
            plan, processes, lambda at: bar.update(task, completed=at, refresh=True)
        )
