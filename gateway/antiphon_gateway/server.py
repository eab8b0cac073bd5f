"""Runs the gateway: its port, its link, and with `serve` its engine."""

import asyncio
import contextlib
import logging
import secrets
import signal
import socket
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette

from antiphon_gateway import lan
from antiphon_gateway.app import create_app
from antiphon_gateway.commands import FrontOptions, GatewayOptions
from antiphon_gateway.engine_link import EngineLink
from antiphon_gateway.listeners import Listeners, listening
from antiphon_gateway.local_engine import private_engine_options, supervise
from antiphon_gateway.watch_options import WatchOptions
from antiphon_protocol import limits
from antiphon_protocol.options import EngineOptions, ModelOptions


def run_gateway(options: GatewayOptions, watch: WatchOptions) -> None:
    with listening(options) as listeners:
        engine = EngineLink(options.engine, options.link_key, options.served_model_name)
        _run(options, watch, listeners, engine, None)


def run_with_engine(options: FrontOptions, watch: WatchOptions, models: ModelOptions) -> None:
    with listening(options) as listeners, private_engine_options(models) as local:
        engine = EngineLink(local.bind, local.link_key, options.served_model_name)
        _run(options, watch, listeners, engine, local)


class _SecondServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the first server's


def _config(app: Starlette, **more: Any) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        ws="websockets-sansio",
        ws_max_size=limits.SOCKET_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        ws_ping_timeout=limits.ENGINE_WAIT_SECONDS,  # pongs wait while a fast sender is paused
        lifespan="off",
        log_config=None,
        log_level=logging.WARNING,  # below this it logs query strings, and any key in them
        timeout_graceful_shutdown=2,
        **more,
    )
    config.load()
    return config


def _run(
    options: FrontOptions,
    watch: WatchOptions,
    listeners: Listeners,
    engine: EngineLink,
    local: EngineOptions | None,
) -> None:
    if listeners.lan and not options.no_auth:
        options.api_key = options.api_key or secrets.token_urlsafe(16)
    app, url = create_app(options, watch, engine), f"ws://{listeners.main.address}/v1/realtime"
    server, others = uvicorn.Server(_config(app)), list[tuple[uvicorn.Server, socket.socket]]()
    key = f"#key={quote(options.api_key, safe='')}" if listeners.lan and options.api_key else ""
    engine.on_ready = lambda: print(f"Antiphon is ready at {url}", flush=True)
    print(f"Starting at {url}; waiting for the engine to load and warm up.")
    print(f"The studio is at http://{listeners.main.address}/{key}", flush=True)
    if listeners.lan:
        with lan.certificate(listeners.lan.host) as file:
            others.append((_SecondServer(_config(app, ssl_certfile=file)), listeners.lan.socket))
        print(lan.invitation(f"https://{listeners.lan.address}/{key}"), flush=True)

    async def main() -> None:
        helpers = [asyncio.create_task(engine.run())]
        helpers += [asyncio.create_task(other.serve([listener])) for other, listener in others]
        if local:
            helpers.append(asyncio.create_task(supervise(local, engine)))
        for helper in helpers:
            helper.add_done_callback(lambda _: setattr(server, "should_exit", True))
        await server.serve([listeners.main.socket])
        for helper in helpers:
            if helper.done():
                helper.result()

    # uvicorn raises its signal again once it has stopped; both must unwind, not kill.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    # ZeroMQ cannot use the loop that is the default on Windows.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(main())
