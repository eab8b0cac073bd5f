"""Holds spoken calls and watched streams through a real gateway and engine, in growing numbers."""

import os
import time
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from antiphon_bench import crowd, scenery, speech
from antiphon_bench.figures import figures_of
from antiphon_bench.options import SILENCE_MS
from antiphon_bench.own_server import own_server
from antiphon_bench.plan import Plan, Server, voice_settings

_REPLY_TOKENS = 20
# These are the aims for an H100. Each round says whether it met its own.
_AIM_WAIT_MS, _AIM_LAG_MS = 1.1 * SILENCE_MS, 1_000  # the median wait; 95% of the gate's lags
_SHOWN = ("wait_p50", "wait_p95", "stalled", "turns", "gate_lag_p50", "gate_lag_p95", "failures")
_CALLS, _STREAMS = (1, 16, 32, 64), (1, 50, 150)
_CALL_SECONDS, _STREAM_SECONDS = 16, 8


def rounds(flags: list[str], *, is_real: bool) -> Iterator[dict[str, Any]]:
    """Yields each round's figures. One call or stream must work, and more are only measured."""
    calls, streams = (_CALLS, _STREAMS) if is_real else ((1, 3), (1, 4))
    os.environ["ANTIPHON_TEST_LOADER"] = "tools.prove_gpu.engine:load_all"
    began = time.monotonic()
    with own_server(*flags, f"--max-sessions={2 * streams[-1]}", "--no-memory") as server:
        yield {"start_seconds": round(time.monotonic() - began)}
        script = speech.recordings([str(speech.QUESTIONS)])
        settings = voice_settings(reply_tokens=_REPLY_TOKENS)
        talk = Plan(server=Server(server.url), script=script, settings=settings)
        for count in calls:
            seconds = _CALL_SECONDS if is_real and count > 1 else 4
            figures = _round(replace(talk, sessions=count, seconds=seconds), "wait_p50")
            yield {"calls": count, **_judged(figures, "wait_p50", _AIM_WAIT_MS)}
            if figures["failures"]:
                break
        # Every frame is a new scene, and a random score must not set off a remark.
        # Random weights might refuse a query, so the gate is given its question.
        asked = {"id": "dog", "question": "Is there a dog in this image?", "threshold": 1.0}
        silent = {"watch": {"query": None, "requests": [asked]}}
        frames = [scene[0] for scene in scenery.scenes()]
        watch = replace(talk, scenario="watch", frames=frames, settings=silent)
        for count in streams:
            seconds = _STREAM_SECONDS if is_real and count > 1 else 3
            figures = _round(replace(watch, sessions=count, seconds=seconds), "gate_lag_p95")
            yield {"streams": count, **_judged(figures, "gate_lag_p95", _AIM_LAG_MS)}


def _round(plan: Plan, wanted: str) -> dict[str, float]:
    samples = crowd.gather(plan, max(1, (os.cpu_count() or 1) // 4), lambda _: None)
    figures, causes = figures_of(samples), samples.failures + samples.refusal_causes
    if plan.sessions == 1 and (causes or wanted not in figures):
        raise RuntimeError(f"one {plan.scenario} session fails: {causes or 'no answer'}")
    return figures | {"failures": len(causes)}


def _judged(figures: dict[str, float], name: str, aim: float) -> dict[str, Any]:
    is_met = figures.get(name, aim + 1) <= aim and not figures["failures"]
    shown = {each: round(figures[each], 2) for each in _SHOWN if each in figures}
    return shown | {"aim": "met" if is_met else "missed"}
