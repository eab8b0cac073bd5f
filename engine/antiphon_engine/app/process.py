"""Runs an engine from start to end: it binds, loads, warms up and serves."""

import asyncio
import gc
import logging
import os
import pkgutil
import signal
from collections.abc import Callable
from contextlib import nullcontext

from antiphon_engine.app.capacity import CapacityMeter
from antiphon_engine.app.link_server import EngineServer, bound_socket
from antiphon_engine.app.warm_up import warm_up, warm_up_drawing
from antiphon_engine.backends.common.hardware import calls_in_memory, capacity, with_preset
from antiphon_engine.backends.remote.chat import RemoteModel
from antiphon_engine.interfaces import PUBLIC_SALT, Diffuser, Models, VoiceSet
from antiphon_engine.scheduling.scheduler import Scheduler, SessionTasks
from antiphon_protocol import link
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process import garbage
from antiphon_protocol.process.launch import Launch
from antiphon_protocol.process.options import EngineOptions

_log = logging.getLogger(__name__)

# Tests name a MODULE:FUNCTION here to stand in for `load_all`, whose imports alone take seconds.
# It is not an option, so no flag or config file can set it.
if _test_loader := os.environ.get("ANTIPHON_TEST_LOADER"):
    load_all = pkgutil.resolve_name(_test_loader)
else:
    from antiphon_engine.loading.load import load_all


async def run_engine(launch: Launch, on_warm: Callable[[], None]) -> None:
    options = with_preset(launch.options, launch.count)
    with bound_socket(options.bind, launch.keys) as socket:
        with launch.open_crash_marker() if launch.crash_marker else nullcontext() as marker:
            scheduler = Scheduler(marker)
        try:
            models, diffuser = load_all(options, scheduler)
            gc.enable()
            if diffuser and options.warmup_frames >= 0:
                await warm_up_drawing(diffuser, scheduler)
            if models and options.warmup_frames >= 0:
                models = await _warmed(options, models, scheduler)
            gc.collect()  # or what the warm-up left would be frozen
            garbage.collect_regularly(asyncio.get_running_loop().call_later)
            info = _describe(options, models, diffuser)
            if models and models.cache_tokens:
                print(
                    f"The cache holds {models.cache_tokens:,} tokens, and the engine admits "
                    f"{info.capacity} call(s) with {info.history_tokens:,} of history each.",
                    flush=True,
                )
            server = EngineServer(
                socket, models, scheduler, info, diffuser, _meter(options, models, scheduler)
            )
            signal.signal(signal.SIGTERM, lambda *_: server.leave(options.drain_timeout))
            on_warm()
            await server.serve()
        finally:
            scheduler.stop()


async def _warmed(options: EngineOptions, models: Models, scheduler: Scheduler) -> Models:
    """Warms the models up. If a vLLM that no option asked for fails at that, torch replaces it."""
    if on_trial := getattr(models.language, "on_trial", None):
        from antiphon_engine.loading.load import reload_on_torch
        from antiphon_engine.loading.plan import may_fall_back

        try:
            async with on_trial():
                await warm_up(models, scheduler, options.warmup_frames)
            return models
        except CommandError as error:
            if not may_fall_back(options):
                raise
            _log.warning("Using torch in place of vLLM, whose warm-up failed. %s", error)
        models = reload_on_torch(options, models, scheduler)
    await warm_up(models, scheduler, options.warmup_frames)
    return models


def _meter(
    options: EngineOptions, models: Models | None, scheduler: Scheduler
) -> CapacityMeter | None:
    """Returns a meter if the CPU is what limits calls. A paid server is not used to measure."""
    if not models or options.engine_sessions or options.asr_url or options.tts_url:
        return None
    if getattr(language := models.language, "device", None) != "cpu":
        return None
    history_bytes = language.history_tokens * getattr(language, "cache_bytes_a_token", 1)
    weights = models.weight_count
    estimate, most = capacity(options, weights), calls_in_memory(history_bytes, weights)
    return CapacityMeter(models, SessionTasks(scheduler, cache_salt=PUBLIC_SALT), estimate, most)


def _describe(
    options: EngineOptions, models: Models | None, diffuser: Diffuser | None
) -> link.EngineInfo:
    language = models.language if models else None
    if isinstance(language, RemoteModel) and language.most_calls:
        options.engine_sessions = options.engine_sessions or language.most_calls
    return link.EngineInfo(
        model=language.name if isinstance(language, RemoteModel) else options.model,
        sees=models.sees if models else False,
        languages=models.transcriber.languages if models else [],
        capacity=capacity(options, models.weight_count, models.cache_tokens)
        if models
        else capacity(options),
        history_tokens=models.language.history_tokens if models else 0,
        gate=models.gate.info if models and models.gate else None,
        voices=models.voices.names if models else [],
        diffusion=diffuser.info if diffuser else None,
        only_draws=models is None,
        window=language.window if language else None,
        adapters=getattr(language, "adapter_names", []),
        translates=models.transcriber.translates if models else False,
        is_tiny=bool(models and models.is_tiny),
        has_summarizer=bool(models and models.summarizer),
        distinct_voices=_distinct(models.voices) if models else [],
    )


def _distinct(voices: VoiceSet) -> list[str]:
    chosen = [voices.choose(name, None) for name in voices.names]
    return [name for at, name in enumerate(voices.names) if chosen.index(chosen[at]) == at]
