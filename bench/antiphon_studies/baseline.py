"""Compares one caller's wait with the same models called in turn by plain libraries."""

import asyncio
import statistics

from antiphon_bench.plan import voice_settings
from antiphon_protocol.process.options import ModelOptions
from antiphon_studies import people, plain, report, solo

_SILENCES_MS = (500, 200)


def run(flags: list[str]) -> None:
    script, calls = people.short_recordings(), {}
    with solo.serving(flags) as (target, own):
        for silence_ms in _SILENCES_MS:
            print(f"\n{len(script)} turns, with {silence_ms} ms of silence")
            call = solo.converse(target, script, voice_settings(silence_ms))
            calls[silence_ms] = asyncio.run(call).turns
            report.conversation(calls[silence_ms])
        report.row("Memory", report.memory(own))
    print("\nThe default models, one after another, by plain library calls", flush=True)
    whisper = plain.PlainWhisper(ModelOptions(preset="small").asr)
    baseline = plain.converse(whisper, script)
    work = statistics.median(turn.seconds for turn in baseline)
    for silence_ms, turns in calls.items():
        wait = silence_ms / 1000 + work
        share = f"{report.ms(wait)}; Antiphon's is {report.median_wait(turns) / wait:.3f} of it"
        report.row(f"Wait at {silence_ms} ms of silence, median", share)
    said = [each.words or "" for each in script]
    ours = [turn.heard or "" for turn in calls[_SILENCES_MS[0]]]
    errors = (whisper.word_errors(said, heard) for heard in (ours, [t.heard for t in baseline]))
    report.row("Word errors: Antiphon, plain Whisper", ", ".join(f"{each:.1%}" for each in errors))
