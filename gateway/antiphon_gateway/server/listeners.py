"""The gateway's listening sockets. They are opened first, so that a port in use is told at once."""

import contextlib
import os
import socket
from collections.abc import Iterator
from dataclasses import dataclass

from antiphon_gateway.cli.commands import FrontOptions
from antiphon_gateway.server.lan import lan_address
from antiphon_gateway.web.auth import is_loopback
from antiphon_protocol import limits
from antiphon_protocol.errors import CommandError


@dataclass(frozen=True)
class Listener:
    host: str
    socket: socket.socket

    @property
    def port(self) -> int:
        return int(self.socket.getsockname()[1])

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Listeners:
    main: Listener
    lan: Listener | None = None  # for HTTPS, on the same port of another address


@contextlib.contextmanager
def listening(options: FrontOptions) -> Iterator[Listeners]:
    host = "127.0.0.1" if options.lan else options.host
    if not (is_loopback(host) or options.api_key or options.no_auth):
        raise CommandError(f"Listening on {host} needs --api-key, or --no-auth to admit anyone.")
    with _listen(host, options.port) as main, contextlib.ExitStack() as stack:
        lan = _listen(lan_address(options.host), main.port) if options.lan else None
        yield Listeners(main, stack.enter_context(lan) if lan else None)


@contextlib.contextmanager
def _listen(host: str, port: int) -> Iterator[Listener]:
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
        yield Listener(host, listener)
