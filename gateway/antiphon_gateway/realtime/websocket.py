"""One WebSocket: its reading, its writing, and the bounds on both."""

import asyncio
import contextlib
from collections import deque
from typing import Protocol

from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketDisconnected

from antiphon_gateway.dialects.base import NORMAL
from antiphon_gateway.realtime.uvicorn_websocket import EXTENSION, DirectSocket, OutgoingMessage
from antiphon_protocol import frames, limits

_WRITE_BYTES = 65_536


class TransportListener(Protocol):
    @property
    def is_full(self) -> bool: ...
    def receive(self, message: str | bytes) -> None: ...
    def output_written(self) -> None: ...


class WebSocketTransport:
    def __init__(self, socket: WebSocket) -> None:
        self._socket, self._loop = socket, asyncio.get_running_loop()
        self._direct: DirectSocket = socket.scope["extensions"][EXTENSION]["socket"]
        self._unsent: deque[OutgoingMessage] = deque()
        self._may_write = False  # it is running, and no write is due or held up
        self._is_paused = False
        self._slow_reader: asyncio.TimerHandle | None = None
        self._close_code: int | None = None
        self._all_written = asyncio.Event()
        self.party: TransportListener | None = (
            None  # None before a session has it, and once it is hung up
        )

    async def next_message(self) -> str | bytes:
        message = await self._socket.receive()
        if message["type"] != "websocket.receive":
            raise WebSocketDisconnect(message.get("code", 1006))
        data: str | bytes = message.get("text") or message.get("bytes") or ""
        return data

    def send(self, data: bytes, *, binary: bool = False) -> None:
        self._unsent.append((data, binary or frames.is_frame(data)))
        self._write_soon()

    def hang_up(self, code: int) -> None:
        """Close, once what has been sent is written."""
        self.party, self._close_code = None, code
        self.check_room()  # or the client's own close would not be read
        self._write_soon()

    def check_room(self) -> None:
        """Call when the party may have room for input again."""
        if self._is_paused and not self._is_full:
            self._is_paused = False
            self._direct.set_reading(True)

    async def run(self) -> None:
        self._direct.take_over(self._receive, self._drained)
        self._write()
        ends = [asyncio.create_task(self._socket.receive()), asyncio.create_task(self._close())]
        try:
            finished, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            with contextlib.suppress(WebSocketDisconnect, WebSocketDisconnected):
                await asyncio.gather(*finished)
        finally:
            for each in (*ends, self._slow_reader):
                if each:
                    each.cancel()
            self.party = None

    @property
    def _is_full(self) -> bool:
        is_behind = len(self._unsent) > limits.UNSENT_EVENTS
        return self.party is not None and (self.party.is_full or is_behind)

    def _receive(self, message: str | bytes) -> None:
        if self.party:
            self.party.receive(message)
        if self._is_full:
            self._is_paused = True
            self._direct.set_reading(False)

    def _write_soon(self) -> None:
        if self._may_write:
            self._may_write = False
            self._loop.call_soon(self._write)

    def _write(self) -> None:
        unsent, direct = self._unsent, self._direct
        while unsent and direct.is_writable:
            messages, size = [], 0
            while unsent and size < _WRITE_BYTES:
                messages.append(message := unsent.popleft())
                size += len(message[0])
            direct.write(messages)
        if not direct.is_writable:
            self._slow_reader = self._loop.call_later(limits.SLOW_READER_SECONDS, direct.abort)
        elif self._close_code:
            self._all_written.set()
        else:
            self._may_write = True
            if self.party:
                self.party.output_written()
            self.check_room()

    def _drained(self) -> None:
        if self._slow_reader:
            self._slow_reader.cancel()
            self._slow_reader = None
            self._loop.call_soon(self._write)

    async def _close(self) -> None:
        await self._all_written.wait()
        await self._socket.close(self._close_code or NORMAL)
