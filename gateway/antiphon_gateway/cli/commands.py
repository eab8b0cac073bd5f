"""Declares the gateway's subcommands, each of which imports its code only when it runs."""

import importlib.util
from pathlib import Path
from typing import Annotated

from msgspec import Struct

from antiphon_gateway.options import GatewayOptions, RayOptions, ServerOptions, WatchOptions
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import (
    DRAIN_SECONDS,
    DrainTimeout,
    LogOptions,
    ModelOptions,
    Subcommand,
    positional,
)


class _ScaleOptions(Struct, kw_only=True):
    drain_timeout: DrainTimeout = DRAIN_SECONDS


class _KeysOptions(Struct, kw_only=True):
    folder: Annotated[str, positional("where to write gateway.keys and engine.keys")]


def _require_ray(address: str | None) -> None:
    if address and not importlib.util.find_spec("ray"):
        raise CommandError("--ray needs: pip install '.[ray]'.")


def _serve(
    server: ServerOptions,
    ray: RayOptions,
    models: ModelOptions,
    watch: WatchOptions,
    logs: LogOptions,
) -> None:
    from antiphon_gateway.engines import sources
    from antiphon_gateway.server.run import run

    _require_ray(ray.ray)
    if not ray.engines:
        raise CommandError("--engines must be at least 1; `antiphon gateway` starts none.")
    # Any one engine may be left with all the calls.
    models.engine_sessions = models.engine_sessions or server.max_sessions
    run(server, watch, logs, sources.started(ray, models, logs, server.drain_timeout))


def _gateway(options: GatewayOptions, watch: WatchOptions, logs: LogOptions) -> None:
    from antiphon_gateway.engines import sources
    from antiphon_gateway.server.run import run

    _require_ray(options.ray)
    if not (options.engine or options.ray):
        raise CommandError("--engine or --ray is required.")
    run(options, watch, logs, sources.found(options))


def _scale(ray: RayOptions, scale: _ScaleOptions, models: ModelOptions, logs: LogOptions) -> None:
    if not ray.ray:
        raise CommandError("--ray is required.")
    _require_ray(ray.ray)
    from antiphon_gateway.engines.ray import actors, listing

    actors.connect(ray.ray)
    actors.scale(listing.EngineGroup(ray, models, logs, scale.drain_timeout))


def _keys(options: _KeysOptions) -> None:
    from antiphon_gateway.engines.keys import write_keys

    write_keys(Path(options.folder))


serve = Subcommand(
    "Start a gateway and its engines.",
    (ServerOptions, RayOptions, ModelOptions, WatchOptions, LogOptions),
    _serve,
)
gateway = Subcommand(
    "Serve clients, with engines started elsewhere.",
    (GatewayOptions, WatchOptions, LogOptions),
    _gateway,
)
scale = Subcommand(
    "Set how many engines run on a Ray cluster, and with which models.",
    (RayOptions, _ScaleOptions, ModelOptions, LogOptions),
    _scale,
)
keys = Subcommand("Make the keys for links between machines.", (_KeysOptions,), _keys)
