"""One run of `antiphon bench`."""

import asyncio
import contextlib
import importlib.util
import itertools
import statistics
from collections.abc import Sequence

from antiphon_bench import drawing, long_call, report, voice, watching
from antiphon_bench.caller import Turn
from antiphon_bench.command import BenchOptions
from antiphon_bench.own_server import own_server
from antiphon_bench.speech import Utterance, debian_recordings, own_recordings
from antiphon_client import ConnectionFailed
from antiphon_client._files import read_frames
from antiphon_protocol.errors import CommandError
from antiphon_protocol.options import ModelOptions

_INTERRUPTIONS = 3
_LONG_CALL_TURNS = 200


def run(options: BenchOptions) -> None:
    needs_extra = options.baseline or options.scenario in ("turn-taking", "browser")
    if needs_extra and not importlib.util.find_spec("jiwer"):
        raise CommandError("--baseline, turn-taking and browser need Antiphon's 'bench' extra.")
    if (
        options.scenario == "video"
        and not options.diffusion
        and (options.baseline or not options.url)
    ):
        raise CommandError("The video scenario needs --diffusion MODEL.")
    recordings = own_recordings(options.recordings) if options.recordings else debian_recordings()
    short = [each for each in recordings if options.recordings or 1 <= each.seconds <= 4]
    count = options.turns or (_LONG_CALL_TURNS if options.scenario == "long-call" else len(short))
    script = list(itertools.islice(itertools.cycle(short), count))
    frames = read_frames(options.video) if options.video else []

    calls: dict[int, list[Turn]] = {}
    judged = None
    flags = [f"--diffusion={options.diffusion}"] if options.diffusion else []
    with contextlib.nullcontext() if options.url else own_server(*flags) as server:
        target = voice.Target(server.url if server else options.url or "", options.api_key)
        try:
            if options.scenario == "turn-taking":
                from antiphon_bench import turn_taking

                turn_taking.compare(target, recordings)
            elif options.scenario == "long-call":
                long_call.measure(target, script, server)
            elif options.scenario == "watch":
                judged = watching.measure(target, script, server)
            elif options.scenario == "browser":
                from antiphon_bench import browser

                browser.compare(target, script)
            elif options.scenario == "video":
                plain = options.diffusion if options.baseline else None
                drawing.measure(target, script, server, plain)
            else:
                calls = {each: _call(target, each, script, frames) for each in options.silences_ms}
                interruptions = voice.interrupt(
                    target, voice.server_vad(500), script[:_INTERRUPTIONS]
                )
                print()
                report.interruptions(asyncio.run(interruptions))
        except ConnectionFailed as error:
            raise CommandError(str(error)) from None
        if server:
            report.row(
                "Memory: gateway, engine", "{:.0f} MiB, {:.0f} MiB".format(*server.memory_mib())
            )
    if options.baseline and calls:
        _compare(script, calls)
    if options.baseline and judged:
        watching.compare(*judged)


def _call(
    target: voice.Target, silence_ms: int, script: Sequence[Utterance], frames: Sequence[bytes]
) -> list[Turn]:
    print(f"\n{len(script)} turns, with {silence_ms} ms of silence")
    turns = asyncio.run(voice.converse(target, voice.server_vad(silence_ms), script, frames))
    report.conversation(turns, silence_ms)
    return turns


def _compare(script: Sequence[Utterance], calls: dict[int, list[Turn]]) -> None:
    print("\nThe default models, one after another, by plain library calls", flush=True)
    from antiphon_bench import plain

    whisper = plain.PlainWhisper(ModelOptions(preset="cpu").asr)
    baseline = plain.converse(whisper, script)
    work = statistics.median(turn.seconds for turn in baseline)
    for silence_ms, turns in calls.items():
        wait = silence_ms / 1000 + work
        share = f"{report.ms(wait)}; Antiphon's is {report.median_wait(turns) / wait:.3f} of it"
        report.row(f"Wait at {silence_ms} ms of silence, median", share)
    if said := [each.words for each in script if each.words]:
        first = next(iter(calls.values()))
        ours = [" ".join(turn.heard) for turn in first if turn.words]
        theirs = [turn.heard for turn, each in zip(baseline, script, strict=True) if each.words]
        errors = (f"{whisper.word_errors(said, heard):.1%}" for heard in (ours, theirs))
        report.row("Word errors: Antiphon, plain Whisper", ", ".join(errors))
