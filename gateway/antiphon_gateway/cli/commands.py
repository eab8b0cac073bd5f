"""The gateway's subcommands, and their options."""

import importlib.util
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from antiphon_gateway.mcp_options import McpServerTable
from antiphon_gateway.options import WatchOptions
from antiphon_protocol import limits
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import (
    DRAIN_SECONDS,
    DrainTimeout,
    LinkKeysFile,
    LogOptions,
    ModelOptions,
    Subcommand,
    about,
    needing,
    positional,
    with_aliases,
)
from antiphon_protocol.session import DEFAULT_INSTRUCTIONS, ServerVad

_NAME = r"^[a-z0-9-]{1,32}\Z"
_NAME_FORM = "of up to 32 small letters, digits and hyphens"
_KEY = r"^[!-+\--~]+\Z"  # what a header can carry, less the comma that parts a list
_RayAddress = Annotated[str | None, about("a Ray cluster for the engines: auto, or HOST:PORT")]


class FrontOptions(Struct, kw_only=True):
    host: Annotated[str, about("the address to listen on")] = "127.0.0.1"
    port: Annotated[int, about("the port to listen on; 0 picks a free one", ge=0, le=65535)] = 8000
    api_key: Annotated[
        list[Annotated[str, Meta(pattern=_KEY)]],
        with_aliases(
            "a key for clients, in ASCII with no space or comma; several keep users apart",
            "--auth-token",
        ),
    ] = []
    no_auth: Annotated[bool, about("admit anyone, on any address")] = False
    lan: Annotated[bool, about("also serve HTTPS for a phone, and print a link as a QR code")] = (
        False
    )
    ssl_certfile: Annotated[str | None, about("serve HTTPS with this PEM certificate")] = None
    ssl_keyfile: Annotated[str | None, about("its private key, if that is another file")] = None
    forwarded_allow_ips: Annotated[
        list[str], about("proxies, besides loopback, whose X-Forwarded headers are believed")
    ] = []
    allow_origin: Annotated[list[str], about("web origins whose pages may connect")] = []
    allow_host: Annotated[list[str], about("host names that the server answers to")] = []
    served_model_name: Annotated[str | None, about("the model's name as clients see it")] = None
    gateway_name: Annotated[
        Annotated[str, Meta(pattern=_NAME)] | None,
        about(f"a name {_NAME_FORM}, by which a proxy routes a resume"),
    ] = None
    max_sessions: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        about("how many calls may be open at once (default: all that the engines hold)"),
    ] = None
    max_sessions_per_key: Annotated[
        Annotated[int, Meta(ge=1)] | None, about("how many of them one API key may have")
    ] = None
    max_idle: Annotated[
        float, about("seconds with no event after which a call is closed", gt=0, le=1e9)
    ] = limits.IDLE_SECONDS
    instructions: Annotated[
        str, about("the system prompt of sessions that set none", max_length=limits.TEXT_CHARS)
    ] = DEFAULT_INSTRUCTIONS
    silence_ms: Annotated[
        int, about("the silence that ends a turn, unless its session says", ge=0, le=60_000)
    ] = ServerVad().silence_duration_ms
    drain_timeout: DrainTimeout = DRAIN_SECONDS
    mcp_servers: McpServerTable = {}


class GatewayOptions(FrontOptions, kw_only=True):
    engine: Annotated[list[str], about("the engines: each ipc://PATH or tcp://HOST:PORT")] = []
    link_keys: LinkKeysFile = None
    ray: _RayAddress = None


class RayOptions(Struct, kw_only=True):
    engines: Annotated[int, about("how many engines to run", ge=0, le=10_000)] = 1
    ray: _RayAddress = None
    ray_group: Annotated[str, needing("ray", f"a name on Ray, {_NAME_FORM}", pattern=_NAME)] = (
        "default"
    )
    ray_cpus: Annotated[int, needing("ray", "the cores that Ray gives each engine", ge=1)] = 2
    ray_gpus: Annotated[
        Annotated[float, Meta(ge=0)] | None,
        needing(
            "ray", "the GPUs that Ray gives each engine (default: one, if the cluster has any)"
        ),
    ] = None


class _ScaleOptions(Struct, kw_only=True):
    drain_timeout: DrainTimeout = DRAIN_SECONDS


class _KeysOptions(Struct, kw_only=True):
    folder: Annotated[str, positional("where to write gateway.keys and engine.keys")]


def _require_ray(address: str | None) -> None:
    if address and not importlib.util.find_spec("ray"):
        raise CommandError("--ray needs: pip install '.[ray]'.")


def _serve(
    front: FrontOptions,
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
    models.engine_sessions = models.engine_sessions or front.max_sessions
    run(front, watch, logs, sources.started(ray, models, logs, front.drain_timeout))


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
    actors.scale(listing.Fleet(ray, models, logs, scale.drain_timeout))


def _keys(options: _KeysOptions) -> None:
    from antiphon_gateway.engines.keys import write_keys

    write_keys(Path(options.folder))


serve = Subcommand(
    "Start a gateway and its engines.",
    (FrontOptions, RayOptions, ModelOptions, WatchOptions, LogOptions),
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
