"""Speaks Realtime in plain JSON. It takes any server's events as they come, with no schema."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

import msgspec
import websockets
from websockets.asyncio.client import ClientConnection

from antiphon_bench.plan import Server
from antiphon_client.internal.address import realtime_url, refusal_reason
from antiphon_protocol import limits
from antiphon_protocol.errors import CommandError

Event = dict[str, Any]

_GREETING_SECONDS = 30
_REACHABLE_SECONDS = 15
_BAD_KEY = re.compile("auth|api.key|permission|forbidden")
_BUSY_STATUSES = (429, 503)
_TRY_AGAIN_LATER = 1013


class Failure(Exception):
    """A failure ends a call."""


class Refused(Failure):
    """The server had no room."""


class Wire:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket

    async def send(self, type: str, **fields: Any) -> None:
        """Sends an event, with any bytes as base64."""
        await self._socket.send(msgspec.json.encode({"type": type, **fields}), text=True)

    async def receive(self) -> Event:
        return msgspec.json.decode(await self._socket.recv(decode=False), type=Event)


def error_in(event: Event) -> str:
    error = event.get("error")
    return str(error.get("message") if isinstance(error, dict) else error)


@contextlib.asynccontextmanager
async def dial(server: Server, settings: dict[str, Any]) -> AsyncIterator[Wire]:
    headers = {"Authorization": f"Bearer {server.api_key}"} if server.api_key else {}
    admitted = False
    try:
        async with websockets.connect(
            realtime_url(server.url),
            additional_headers=headers,
            compression=None,
            max_size=limits.SOCKET_MESSAGE_BYTES,
            ping_interval=None,
            close_timeout=2,
        ) as socket:
            wire = Wire(socket)
            # Some servers take the socket, and only then say that they are full.
            first = await asyncio.wait_for(wire.receive(), _GREETING_SECONDS)
            if first.get("type") == "error":
                is_bad_key = _BAD_KEY.search(str(first.get("error")).lower())
                raise (Failure if is_bad_key else Refused)(error_in(first))
            admitted = True
            await wire.send("session.update", session=settings)
            yield wire
    except websockets.InvalidStatus as error:
        kind = Refused if error.response.status_code in _BUSY_STATUSES else Failure
        raise kind(f"The server refused the call: {refusal_reason(error)}") from error
    except websockets.ConnectionClosed as error:
        is_busy = not admitted and error.rcvd is not None and error.rcvd.code == _TRY_AGAIN_LATER
        raise (Refused if is_busy else Failure)(f"The socket closed: {error}.") from error
    except msgspec.DecodeError as error:
        raise Failure(f"The server sent what is not an event: {error}.") from error
    except (OSError, ValueError, websockets.WebSocketException) as error:
        cause = "The call broke" if admitted else "Cannot connect"
        raise Failure(f"{cause}: {str(error) or 'no answer'}.") from error


async def check_reachable(server: Server, settings: dict[str, Any]) -> None:
    """Raises for a wrong address or key, which is the user's to mend, and no result."""
    try:
        async with asyncio.timeout(_REACHABLE_SECONDS), dial(server, settings):
            pass
    except Refused:
        pass
    except (Failure, TimeoutError) as error:
        raise CommandError(f"{name_of(server)}: {str(error) or 'It sent no event.'}") from None


def name_of(server: Server) -> str:
    """Names a server with no query or password, since reports are shared."""
    try:
        parts = urlsplit(realtime_url(server.url))
    except ValueError as error:
        raise CommandError(f"{server.url} is not a URL: {error}.") from None
    return parts.netloc.rpartition("@")[2] + parts.path.removesuffix("/v1/realtime")
