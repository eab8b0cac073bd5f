"""Runs the gateway: its ports, its pool of engines, and its end."""

import asyncio
import contextlib
import gc
import logging
import os
import secrets
import signal
import socket
import ssl
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette

from antiphon_gateway.engines.pool import EnginePool
from antiphon_gateway.engines.sources import Source
from antiphon_gateway.options import FrontOptions, WatchOptions
from antiphon_gateway.realtime.uvicorn_websocket import DirectSocket
from antiphon_gateway.runtime.admission import GracefulShutdown
from antiphon_gateway.server import lan
from antiphon_gateway.server.app import create_app
from antiphon_gateway.server.header_timeout import HeaderTimeoutProtocol
from antiphon_gateway.server.lan import lan_address
from antiphon_gateway.web.auth import is_loopback
from antiphon_protocol import limits
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process import logs, open_files
from antiphon_protocol.process.options import LogOptions


@dataclass(frozen=True)
class ListeningSocket:
    host: str
    socket: socket.socket

    @property
    def port(self) -> int:
        return int(self.socket.getsockname()[1])

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class ListeningSockets:
    main: ListeningSocket
    lan: ListeningSocket | None = None  # for HTTPS, on the same port of another address


@contextlib.contextmanager
def listening(options: FrontOptions) -> Iterator[ListeningSockets]:
    host = "127.0.0.1" if options.lan else options.host
    if not (is_loopback(host) or options.api_key or options.no_auth):
        raise CommandError(f"Listening on {host} needs --api-key, or --no-auth to admit anyone.")
    with _listen(host, options.port) as main, contextlib.ExitStack() as stack:
        lan = _listen(lan_address(options.host), main.port) if options.lan else None
        yield ListeningSockets(main, stack.enter_context(lan) if lan else None)


@contextlib.contextmanager
def _listen(host: str, port: int) -> Iterator[ListeningSocket]:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such host"
        raise CommandError(f"Cannot listen on {host} port {port}: {cause.lower()}.") from None
    # Accepted sockets inherit this. Without it a small event can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # or closing waits for ever on a peer that never reads
        patience_ms = round(limits.SLOW_READER_SECONDS * 1000)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, patience_ms)
    with listener:
        yield ListeningSocket(host, listener)


def run(options: FrontOptions, watch: WatchOptions, log: LogOptions, source: Source) -> None:
    logs.configure(log)
    open_files.raise_limit()
    with listening(options) as listeners:
        _run(options, watch, listeners, source)


class _FirstServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, drain: GracefulShutdown) -> None:
        super().__init__(config)
        self._drain = drain

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn would close every socket at once. A second signal still has it do so.
        if sig == signal.SIGTERM and not self._drain.has_begun:
            self._drain.has_begun = True
        else:
            super().handle_exit(sig, frame)


class _SecondServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the first server's


def _config(app: Starlette, **more: Any) -> uvicorn.Config:
    config = uvicorn.Config(
        app,
        http=HeaderTimeoutProtocol,
        ws=DirectSocket,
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


def _main_config(app: Starlette, options: FrontOptions) -> uvicorn.Config:
    certificate, key = options.ssl_certfile, options.ssl_keyfile
    if key and not certificate:
        raise CommandError("--ssl-keyfile needs --ssl-certfile.")
    proxies = ["127.0.0.1", "::1", *options.forwarded_allow_ips]
    trusted = "*" if "*" in proxies else proxies
    try:
        return _config(app, ssl_certfile=certificate, ssl_keyfile=key, forwarded_allow_ips=trusted)
    except OSError as error:
        unmatched = "expected a PEM certificate and its own unencrypted key"
        cause = unmatched if isinstance(error, ssl.SSLError) else error.strerror
        files = " and ".join(filter(None, [certificate, key]))
        raise CommandError(f"Cannot serve TLS with {files}: {cause}.") from None


def _run(
    options: FrontOptions, watch: WatchOptions, listeners: ListeningSockets, source: Source
) -> None:
    if listeners.lan and not options.no_auth:
        options.api_key = options.api_key or [secrets.token_urlsafe(16)]
    pool, drain = EnginePool(options.served_model_name), GracefulShutdown(options.drain_timeout)
    app, secure = create_app(options, watch, pool, drain), "s" if options.ssl_certfile else ""
    url = f"ws{secure}://{listeners.main.address}/v1/realtime"
    server = _FirstServer(_main_config(app, options), drain)
    others = list[tuple[uvicorn.Server, socket.socket]]()
    key = f"#key={quote(options.api_key[0], safe='')}" if listeners.lan and options.api_key else ""
    pool.on_ready = lambda: print(f"Antiphon is ready at {url}", flush=True)
    print(f"Starting at {url}; waiting for the engine to load and warm up.")
    print(f"The studio is at http{secure}://{listeners.main.address}/{key}", flush=True)
    if listeners.lan:
        with lan.certificate(listeners.lan.host) as file:
            others.append((_SecondServer(_config(app, ssl_certfile=file)), listeners.lan.socket))
        print(lan.invitation(f"https://{listeners.lan.address}/{key}"), flush=True)

    async def main() -> None:
        helpers = [asyncio.create_task(source(pool)), asyncio.create_task(drain.run())]
        helpers += [asyncio.create_task(other.serve([listener])) for other, listener in others]
        for helper in helpers:
            helper.add_done_callback(lambda _: setattr(server, "should_exit", True))
        try:
            await server.serve([listeners.main.socket])
        finally:
            pool.close()
        for helper in helpers:
            if helper.done():
                helper.result()

    # uvicorn raises its signal again once it has stopped; both must unwind, not kill.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    gc.freeze()  # or each full collection stalls every call, walking the libraries' objects
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        runner.run(main())


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":  # it has no uvloop, and ZeroMQ cannot use its default loop
        return asyncio.SelectorEventLoop()
    import uvloop

    return uvloop.new_event_loop()
