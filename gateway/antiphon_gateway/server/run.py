"""Runs the gateway: its ports, its pool of engines, and its end."""

import asyncio
import contextlib
import errno
import logging
import os
import re
import secrets
import signal
import socket
import ssl
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette

from antiphon_gateway.engines.pool import EnginePool
from antiphon_gateway.engines.sources import Source
from antiphon_gateway.options import ServerOptions, WatchOptions
from antiphon_gateway.realtime.websocket import DirectSocket
from antiphon_gateway.runtime.admission import GracefulShutdown
from antiphon_gateway.server import lan
from antiphon_gateway.server.app import create_app
from antiphon_gateway.server.header_timeout import HeaderTimeoutProtocol
from antiphon_gateway.web.auth import allowed_origins, is_loopback
from antiphon_protocol import limits
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process import garbage, logs, open_files
from antiphon_protocol.process.options import LogOptions

_log = logging.getLogger(__name__)


def run(options: ServerOptions, watch: WatchOptions, log: LogOptions, source: Source) -> None:
    logs.configure(log)
    open_files.raise_limit()
    host = "127.0.0.1" if options.lan else options.host
    if not (is_loopback(host) or options.keys or options.no_auth):
        raise CommandError(f"Listening on {host} needs --api-key, or --no-auth to admit anyone.")
    for origin in allowed_origins(options):
        if not re.fullmatch(r"\*|null|[\w+.-]+://[^/?#*]+", origin):
            _log.warning(
                "--allow-origin %s admits no page: give a scheme, a host and a port alone, "
                "as in http://localhost:5173",
                origin,
            )
    with contextlib.ExitStack() as stack:
        port, on_lan = stack.enter_context(_listen(host, options.port)), None
        if options.lan:  # HTTPS is on the same port of another address
            on_lan = stack.enter_context(_listen(lan.lan_address(options.host), port.number))
        _serve(options, watch, log, port, on_lan, source)


@dataclass(frozen=True)
class _Port:
    host: str
    socket: socket.socket

    @property
    def number(self) -> int:
        return int(self.socket.getsockname()[1])

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.number}" if ":" in self.host else f"{self.host}:{self.number}"


@contextlib.contextmanager
def _listen(host: str, port: int) -> Iterator[_Port]:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such host"
        if error.errno == errno.EADDRINUSE:
            cause += "; stop what is using it, or pass another --port"
        raise CommandError(f"Cannot listen on {host} port {port}: {cause.lower()}.") from None
    # Accepted sockets inherit this. Without it a small event can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # or closing waits for ever on a peer that never reads
        timeout_ms = round(limits.SLOW_READER_SECONDS * 1000)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_ms)
    with listener:
        yield _Port(host, listener)


class _FirstServer(uvicorn.Server):
    def __init__(
        self, config: uvicorn.Config, shutdown: GracefulShutdown, close_app: Callable[[], None]
    ) -> None:
        super().__init__(config)
        self._shutdown, self._close_app = shutdown, close_app

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._close_app()  # before the sockets close, so that each record has the true reason
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # uvicorn would close every socket at once. A second signal still has it do so.
        if sig == signal.SIGTERM and not self._shutdown.has_begun:
            self._shutdown.has_begun = True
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


def _main_config(app: Starlette, options: ServerOptions) -> uvicorn.Config:
    certificate, key = options.ssl_certfile, options.ssl_keyfile
    if key and not certificate:
        raise CommandError("--ssl-keyfile needs --ssl-certfile.")
    authorities, wanted = options.ssl_ca_certs, options.ssl_cert_reqs
    # To pass over these would admit clients that the operator meant to keep out.
    if (authorities and not certificate) or (wanted and not authorities):
        raise CommandError("Clients' certificates need --ssl-certfile and --ssl-ca-certs.")
    if authorities and options.lan:
        raise CommandError("--lan asks for no client's certificate, so leave out --ssl-ca-certs.")
    tls: dict[str, Any] = {"ssl_certfile": certificate, "ssl_keyfile": key}
    if authorities:
        mode = ssl.CERT_REQUIRED if wanted is None else wanted
        tls |= {"ssl_ca_certs": authorities, "ssl_cert_reqs": mode}
    proxies = ["127.0.0.1", "::1", *options.forwarded_allow_ips]
    trusted = "*" if "*" in proxies else proxies
    try:
        return _config(app, forwarded_allow_ips=trusted, **tls)
    except OSError as error:
        unmatched = "expected a PEM certificate and its own unencrypted key"
        cause = unmatched if isinstance(error, ssl.SSLError) else error.strerror
        files = " and ".join(filter(None, [certificate, key, authorities]))
        raise CommandError(f"Cannot serve TLS with {files}: {cause}.") from None


def _serve(
    options: ServerOptions,
    watch: WatchOptions,
    log: LogOptions,
    port: _Port,
    on_lan: _Port | None,
    source: Source,
) -> None:
    if on_lan and not (options.no_auth or options.keys):
        options.api_key = [secrets.token_urlsafe(16)]
    secure = "s" if options.ssl_certfile else ""
    url = f"ws{secure}://{port.address}/v1/realtime"
    on_ready = partial(print, f"Antiphon is ready at {url}", flush=True)
    pool = EnginePool(options.served_model_name, on_ready, options.instructions)
    shutdown = GracefulShutdown(options.drain_timeout)
    app, work_left, close_app = create_app(options, watch, pool, shutdown, log)
    server = _FirstServer(_main_config(app, options), shutdown, close_app)
    others = list[tuple[uvicorn.Server, socket.socket]]()
    key = f"#key={quote(options.keys[0], safe='')}" if on_lan and options.keys else ""
    print(f"Starting at {url}; waiting for the engine to load and warm up.")
    print(f"The studio is at http{secure}://{port.address}/{key}", flush=True)
    if on_lan:
        with lan.certificate(on_lan.host) as file:
            others.append((_SecondServer(_config(app, ssl_certfile=file)), on_lan.socket))
        print(lan.invitation(f"https://{on_lan.address}/{key}"), flush=True)

    async def main() -> None:
        garbage.collect_regularly(asyncio.get_running_loop().call_later)
        tasks = [asyncio.create_task(source(pool)), asyncio.create_task(shutdown.run(work_left))]
        tasks += [asyncio.create_task(other.serve([listener])) for other, listener in others]
        for task in tasks:
            task.add_done_callback(lambda _: setattr(server, "should_exit", True))
        try:
            await server.serve([port.socket])
        finally:
            pool.close()
        for task in tasks:
            if task.done():
                task.result()

    # uvicorn raises its signal again once it has stopped; both must unwind, not kill.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        runner.run(main())


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":  # it has no uvloop, and ZeroMQ cannot use its default loop
        return asyncio.SelectorEventLoop()
    import uvloop

    return uvloop.new_event_loop()
