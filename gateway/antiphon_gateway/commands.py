"""`antiphon serve` and `antiphon gateway`."""

from typing import Annotated

from msgspec import Struct

from antiphon_gateway.watch_options import WatchOptions
from antiphon_protocol.options import (
    LinkKey,
    MaxSessions,
    ModelOptions,
    Subcommand,
    about,
    with_aliases,
)


class FrontOptions(Struct, kw_only=True):
    host: Annotated[str, about("the address to listen on")] = "127.0.0.1"
    port: Annotated[int, about("the port to listen on; 0 picks a free one", ge=0, le=65535)] = 8000
    api_key: Annotated[
        str | None, with_aliases("the key that clients must give", "--auth-token")
    ] = None
    no_auth: Annotated[bool, about("admit anyone, on any address")] = False
    lan: Annotated[bool, about("also serve HTTPS for a phone, and print a link as a QR code")] = (
        False
    )
    allow_origin: Annotated[list[str], about("web origins whose pages may connect")] = []
    served_model_name: Annotated[str | None, about("the model's name as clients see it")] = None
    max_sessions: MaxSessions = 16


class GatewayOptions(FrontOptions, kw_only=True):
    engine: Annotated[str, about("the engine: ipc://PATH or tcp://HOST:PORT")]
    link_key: LinkKey = None


def _serve(front: FrontOptions, models: ModelOptions, watch: WatchOptions) -> None:
    from antiphon_gateway.server import run_with_engine

    run_with_engine(front, watch, models)


def _gateway(options: GatewayOptions, watch: WatchOptions) -> None:
    from antiphon_gateway.server import run_gateway

    run_gateway(options, watch)


serve = Subcommand(
    "Start a gateway and an engine.", (FrontOptions, ModelOptions, WatchOptions), _serve
)
gateway = Subcommand(
    "Serve clients, with an engine started elsewhere.", (GatewayOptions, WatchOptions), _gateway
)
