"""One WebSocket: its reading, its writing, and the bounds on both."""

import asyncio
import contextlib
from collections import deque
from typing import Protocol

from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketDisconnected

from antiphon_protocol import frames, limits

NORMAL, REFUSED, INTERNAL_ERROR, TRY_LATER = 1000, 1008, 1011, 1013  # close codes

_MOST_UNSENT = 4_096  # events; only a client that asks and never reads comes near it


class Party(Protocol):
    @property
    def is_full(self) -> bool: ...
    def receive(self, message: str | bytes) -> None: ...
    def output_written(self) -> None: ...


class Line:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._unsent: deque[tuple[bytes, bool]] = deque()
        self._has_output = asyncio.Event()
        self._close_code: int | None = None
        self.has_room = asyncio.Event()
        self.party: Party | None = None  # None before a session has it, and once it is hung up

    async def next_message(self) -> str | bytes:
        message = await self._socket.receive()
        if message["type"] != "websocket.receive":
            raise WebSocketDisconnect(message.get("code", 1006))
        data: str | bytes = message.get("text") or message.get("bytes") or ""
        return data

    def send(self, data: bytes, *, binary: bool = False) -> None:
        self._unsent.append((data, binary or frames.is_frame(data)))
        self._has_output.set()

    def hang_up(self, code: int) -> None:
        """Close, once what has been sent is written."""
        self.party, self._close_code = None, code
        self._has_output.set()

    async def run(self) -> None:
        tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]
        try:
            finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            # A time-out is a client that has stopped reading.
            with contextlib.suppress(WebSocketDisconnect, WebSocketDisconnected, TimeoutError):
                await asyncio.gather(*finished)
        finally:
            for task in tasks:
                task.cancel()

    async def _read(self) -> None:
        while True:
            message = await self.next_message()
            if self.party:
                self.party.receive(message)
            del message
            while self.party and (self.party.is_full or len(self._unsent) > _MOST_UNSENT):
                self.has_room.clear()
                await self.has_room.wait()

    async def _write(self) -> None:
        while True:
            await self._has_output.wait()
            self._has_output.clear()
            while self._unsent:
                data, binary = self._unsent.popleft()
                async with asyncio.timeout(limits.SLOW_READER_SECONDS):
                    if binary:
                        await self._socket.send_bytes(data)
                    else:
                        await self._socket.send_text(data.decode())
            if self._close_code:
                return await self._socket.close(self._close_code)
            if self.party:
                self.party.output_written()
            await asyncio.sleep(0)  # with a backlog, nothing above need suspend
