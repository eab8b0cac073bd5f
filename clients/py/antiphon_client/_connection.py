"""Carries events in both directions, and resumes the session when its socket or gateway is lost."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable

import msgspec
import websockets
from websockets.asyncio.client import ClientConnection

from antiphon_client._decoding import known_event
from antiphon_protocol import client_events as client
from antiphon_protocol import frames, limits
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode
from antiphon_protocol.ids import new_id
from antiphon_protocol.items import Response

_HEARTBEAT_SECONDS = 2.0
_DEAD_SECONDS = 15.0  # with no answer to a heartbeat
_RESUME_SECONDS = limits.RESUME_GRACE_SECONDS
_CLOSE_SECONDS = 5.0
_KEPT_BYTES = 64 * limits.MIB
_MEANT_CLOSES = (1000, 1008, 1009, 1013)
_RESTARTING = 1012
_BUSY = (ErrorCode.SERVER_FULL, ErrorCode.RATE_LIMITED)

Reopen = Callable[[str, str | None], Awaitable[ClientConnection]]  # takes an id, and any new secret


class ConnectionFailed(ConnectionError):
    """The server cannot be reached, refused the session, or has gone."""


class _Envelope(msgspec.Struct):
    server_event_seq: int | None = None
    resume_token: str | None = None


class Connection:
    def __init__(self, socket: ClientConnection, reopen: Reopen) -> None:
        self._socket, self._reopen = socket, reopen
        self._session_id = self._token = ""
        self._asking: str | None = None  # the id of the event that asks for a resumable session
        self._last_seen = 0
        # Events are kept until the server has counted them. All three are counts from the start.
        self._kept: deque[bytes] = deque()
        self._dropped = self._written = self._kept_bytes = 0
        self._writing = asyncio.Lock()
        self._failure: ConnectionFailed | None = None
        self._catch_up: asyncio.Task[None] | None = None
        self._snapshot = self._snapshot_parts = ""
        self._secret: str | None = None  # that came with it
        self._has_snapshot = asyncio.Event()  # a new one, which the server must be told of
        self._responses: dict[str, Response] = {}  # that are under way
        self._lost_responses: deque[Response] = deque()

    async def ask_to_be_resumable(self) -> None:
        self._asking = new_id("event")
        await self.send(client.SessionUpdate({"resumable": True}, event_id=self._asking))

    async def send(self, event: client.ClientEvent) -> None:
        if self._failure:
            raise self._failure
        if self._socket.subprotocol == frames.SUBPROTOCOL:
            data = frames.pack(msgspec.to_builtins(event, builtin_types=[bytes]))
        else:
            data = msgspec.json.encode(event)
        try:
            if isinstance(event, client.ConnectionEvent):
                await self._socket.send(data, text=True)
            else:
                self._kept.append(data)
                self._kept_bytes += len(data)
                await self._flush()
        except websockets.ConnectionClosed as error:
            if not self._can_resume(error):
                raise ConnectionFailed(f"The connection has closed: {error}.") from error

    async def receive(self) -> server.ServerEvent:
        """Returns the next event, to one reader. Types unknown to this client are skipped."""
        while True:
            if self._lost_responses:
                return server.ResponseDone(self._lost_responses.popleft().lost())
            try:
                async with asyncio.timeout(_DEAD_SECONDS if self._token else None):
                    data = await self._socket.recv(decode=False)
            except (websockets.ConnectionClosed, TimeoutError) as error:
                await self._recover(error)
            else:
                if event := self._read(data):
                    return event

    async def keep_alive(self) -> None:
        beats_at = time.monotonic() + _HEARTBEAT_SECONDS
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(beats_at - time.monotonic()):
                    await self._has_snapshot.wait()  # no tool runs until the server knows
            self._has_snapshot.clear()
            if beats := time.monotonic() >= beats_at:
                beats_at = time.monotonic() + _HEARTBEAT_SECONDS
            if self._token:
                with contextlib.suppress(ConnectionFailed):
                    await self.send(client.SessionEventAck(self._last_seen))
                    if beats:
                        await self.send(client.SessionHeartbeat())

    async def close(self) -> None:
        """Closes the connection, on which nothing may still be receiving."""
        if self._catch_up:
            self._catch_up.cancel()

        async def say_goodbye() -> None:
            if self._token or self._asking:  # or the server would keep the session for a while
                with contextlib.suppress(ConnectionFailed):
                    await self.send(client.SessionClose())
            self._failure = self._failure or ConnectionFailed("The session has been closed.")
            await self._socket.close()

        closing = asyncio.create_task(say_goodbye())
        # The server's goodbye is behind whatever has not been read.
        with contextlib.suppress(websockets.ConnectionClosed, TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                while True:
                    await self._socket.recv(decode=False)
        self._socket.transport.abort()
        await closing

    async def dropped(self) -> None:
        await self._socket.wait_closed()

    def _read(self, message: bytes) -> server.ServerEvent | None:
        data, media = frames.split(message)
        envelope = msgspec.json.decode(data, type=_Envelope)
        self._last_seen = envelope.server_event_seq or self._last_seen
        if (known := known_event(data)) is None:
            return None
        match event := frames.joined(known, media):
            case server.SessionCreated() | server.SessionUpdated() if envelope.resume_token:
                self._session_id, self._token = event.session["id"], envelope.resume_token
            case server.Error() if self._asking and event.error.event_id == self._asking:
                self._asking = None  # it is not an Antiphon
                return None
            case server.SessionHeartbeatAck():
                self._forget(event.client_event_count)
                return None
            case server.SessionSnapshot():
                self._snapshot_parts += event.data
                if not event.more:
                    self._snapshot, self._snapshot_parts = self._snapshot_parts, ""
                    self._secret = event.secret
                    self._has_snapshot.set()
                return None
            case server.ResponseCreated():
                self._responses[event.response.id] = event.response
            case server.ResponseDone():
                self._responses.pop(event.response.id, None)
            case server.SessionReplaced() | server.SessionClosed() | server.SessionExpired():
                self._token = ""
        if self._asking and isinstance(event, server.SessionUpdated):  # ours was the first update
            self._asking = None
            return None
        return event

    async def _flush(self) -> None:
        async with self._writing:
            while (index := self._written - self._dropped) < len(self._kept):
                data, self._written = self._kept[index], self._written + 1
                if self._kept_bytes > _KEPT_BYTES or not (self._token or self._asking):
                    self._forget(self._written)
                await self._socket.send(data, text=not frames.is_frame(data))

    def _forget(self, count: int) -> None:
        while self._dropped < min(count, self._written):
            self._kept_bytes -= len(self._kept.popleft())
            self._dropped += 1

    def _can_resume(self, error: Exception) -> bool:
        frame = error.rcvd if isinstance(error, websockets.ConnectionClosed) else None
        if frame and frame.code == _RESTARTING:
            return bool(self._token and self._snapshot)
        return bool(self._token) and not (frame and frame.code in _MEANT_CLOSES)

    async def _recover(self, error: Exception) -> None:
        cause = f"The connection has closed: {str(error) or 'the server does not answer'}."
        self._socket.transport.abort()
        if self._can_resume(error):
            request = client.SessionResume(
                self._session_id,
                self._token,
                self._last_seen,
                self._snapshot or None,
                self._dropped,
                event_id=new_id("event"),
            )
            give_up, delay = time.monotonic() + _RESUME_SECONDS, 0.05
            while time.monotonic() < give_up:
                with contextlib.suppress(OSError, websockets.WebSocketException):
                    if (refusal := await self._resume(request)) is None:
                        return
                    cause = f"{cause} It cannot be resumed: {refusal}"
                    break
                await asyncio.sleep(delay := min(2 * delay, 2.0))
        self._failure = ConnectionFailed(cause)
        raise self._failure from error

    async def _resume(self, request: client.SessionResume) -> str | None:
        """Returns why the session is lost, if it is."""
        try:
            socket = await self._reopen(request.session_id, self._secret)
        except ConnectionFailed as error:
            refusal = error.__cause__
            if isinstance(refusal, websockets.InvalidStatus) and refusal.response.status_code < 500:
                return str(error)
            raise
        try:
            async with asyncio.timeout(limits.FIRST_EVENT_SECONDS):
                await socket.send(msgspec.json.encode(request), text=True)
                answer = known_event(await socket.recv(decode=False))
            if isinstance(answer, server.Error) and answer.error.code in _BUSY:
                raise ConnectionFailed(answer.error.message)  # so that it is tried again
            if isinstance(answer, server.Error):
                return answer.error.message
            if not isinstance(answer, server.SessionResumed):
                return "the server no longer has the events that were missed."
            if answer.client_event_count < self._dropped:
                return "too much was sent while it was down."
            self._socket, self._token = socket, answer.resume_token
        finally:
            if socket is not self._socket:
                socket.transport.abort()
        if answer.restored:
            self._lost_responses += self._responses.values()
            self._responses, self._snapshot_parts = {}, ""
        self._written = answer.client_event_count
        self._catch_up = asyncio.create_task(self._send_again())
        return None

    async def _send_again(self) -> None:
        with contextlib.suppress(websockets.ConnectionClosed):  # the reader will find out too
            await self._flush()
