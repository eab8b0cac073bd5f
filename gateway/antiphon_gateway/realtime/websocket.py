"""Carries a call over a WebSocket, and bounds both its reading and its writing.

The messages of an open call go round ASGI, through which each would wake a task, and stop and start
the socket's reading. For 20 ms of audio that costs more than the conversation does.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Sequence

from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketDisconnected
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.exceptions import InvalidState
from websockets.frames import Frame

from antiphon_gateway.dialects.base import NORMAL
from antiphon_gateway.realtime.transport import Transport, TransportListener
from antiphon_protocol import frames, limits

EXTENSION = "antiphon.direct"  # the key of the scope's extension that holds the `DirectSocket`

_WRITE_BYTES = 65_536
# One read can hold thousands of small messages. Other sockets get their turn between slices of it.
_SLICE_BYTES, _TURN_SECONDS = 4_096, 0.001

OutgoingMessage = tuple[bytes, bool]  # and whether it is binary


class WebSocketTransport(Transport):
    def __init__(self, socket: WebSocket) -> None:
        self._socket, self._loop = socket, asyncio.get_running_loop()
        self._direct: DirectSocket = socket.scope["extensions"][EXTENSION]["socket"]
        self._unsent: deque[OutgoingMessage] = deque()
        self._may_write = False  # it is running, and no write is due or held up
        self._is_paused = False
        self._slow_reader: asyncio.TimerHandle | None = None
        self._close_code: int | None = None
        self._all_written = asyncio.Event()
        self._listener: TransportListener | None = None  # None again once it is closed

    def attach(self, listener: TransportListener) -> None:
        self._listener = listener

    async def next_message(self) -> str | bytes:
        message = await self._socket.receive()
        if message["type"] != "websocket.receive":
            raise WebSocketDisconnect(message.get("code", 1006))
        data: str | bytes = message.get("text") or message.get("bytes") or ""
        return data

    def send(self, data: bytes, *, binary: bool = False) -> None:
        self._unsent.append((data, binary or frames.is_frame(data)))
        self._write_soon()

    def flush(self) -> None:
        self._write_soon()

    def close(self, code: int) -> None:
        self._listener, self._close_code = None, code
        self.check_room()  # or the client's own close would not be read
        self._write_soon()

    def check_room(self) -> None:
        if self._is_paused and not self._is_full:
            self._is_paused = False
            self._direct.set_reading(True)

    async def run(self) -> None:
        """Reads and writes until either end has closed the socket."""
        self._direct.take_over(self._receive, self._write_again)
        self._write()
        ends = [
            asyncio.create_task(self._socket.receive()),
            asyncio.create_task(self._close_when_written()),
        ]
        try:
            finished, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            with contextlib.suppress(WebSocketDisconnect, WebSocketDisconnected):
                await asyncio.gather(*finished)
        finally:
            for each in (*ends, self._slow_reader):
                if each:
                    each.cancel()
            self._listener = None

    @property
    def _is_full(self) -> bool:
        is_behind = len(self._unsent) > limits.UNSENT_EVENTS
        return self._listener is not None and (self._listener.is_full or is_behind)

    def _receive(self, message: str | bytes) -> None:
        if self._listener:
            self._listener.receive(message)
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
            if self._listener:
                self._listener.output_written()
            self.check_room()

    def _write_again(self) -> None:
        if self._slow_reader:
            self._slow_reader.cancel()
            self._slow_reader = None
            self._loop.call_soon(self._write)

    async def _close_when_written(self) -> None:
        await self._all_written.wait()
        await self._socket.close(self._close_code or NORMAL)


class DirectSocket(WebSocketsSansIOProtocol):
    """This protocol lets messages bypass ASGI. It ties uvicorn's version to one series."""

    _on_message: Callable[[str | bytes], None] | None = None
    _on_writable: Callable[[], None] | None = None
    _unparsed = memoryview(b"")
    _is_wanted = True
    _owed_pong = b""
    _fragments: bytearray | None = None

    def take_over(
        self, on_message: Callable[[str | bytes], None], on_writable: Callable[[], None]
    ) -> None:
        """Sends messages to a callback from now on, so that ASGI gives only the disconnection."""
        self._on_message, self._on_writable = on_message, on_writable
        self.set_reading(True)
        for event in [self.queue.get_nowait() for _ in range(self.queue.qsize())]:
            if event["type"] == "websocket.receive":
                on_message(event.get("text") or event.get("bytes") or "")
            else:
                self.queue.put_nowait(event)

    def set_reading(self, wanted: bool) -> None:
        if wanted and not self._is_wanted and self._unparsed:
            self.loop.call_soon(self._parse)
        self._is_wanted = wanted
        self._update_reading()

    @property
    def is_writable(self) -> bool:
        return self.writable.is_set()

    def write(self, messages: Sequence[OutgoingMessage]) -> None:
        """Writes the messages, which are lost if the socket is closing."""
        if not self.transport.is_closing():
            with contextlib.suppress(InvalidState):
                for data, binary in messages:
                    (self.conn.send_binary if binary else self.conn.send_text)(data)
            self.transport.write(b"".join(self.conn.data_to_send()))

    def abort(self) -> None:
        """Drops the connection, since a close would wait for the client to read what is sent."""
        self.transport.abort()

    def _update_reading(self) -> None:
        reads = self._is_wanted and not self._unparsed
        if reads == self.read_paused and not self.transport.is_closing():
            self.read_paused = not reads
            (self.transport.resume_reading if reads else self.transport.pause_reading)()

    def _parse(self) -> None:
        until = time.monotonic() + _TURN_SECONDS
        while self._unparsed and self._is_wanted and not self.transport.is_closing():
            if time.monotonic() > until:
                self.loop.call_soon(self._parse)
                break
            piece, self._unparsed = self._unparsed[:_SLICE_BYTES], self._unparsed[_SLICE_BYTES:]
            super().data_received(bytes(piece))
        self._update_reading()

    # From uvicorn

    def data_received(self, data: bytes) -> None:
        if self._unparsed:  # TLS may still have had some in hand
            self._unparsed = memoryview(bytes(self._unparsed) + data)
        elif len(data) <= _SLICE_BYTES or self._on_message is None:
            super().data_received(data)
        else:
            self._unparsed = memoryview(data)
            self._parse()

    async def run_asgi(self) -> None:
        self.scope["extensions"][EXTENSION] = {"socket": self}
        await super().run_asgi()

    def handle_cont(self, event: Frame) -> None:
        """Joins fragments, which uvicorn keeps apart at a cost that no limit of size counts."""
        self._fragments = self._fragments or bytearray()
        self._fragments += event.data
        if event.fin:
            self.frames.append(bytes(self._fragments))
            self._fragments = None
            self.send_receive_event_to_app()

    def handle_ping(self) -> None:
        """A client that is not reading is owed only its latest pong, so that none pile up."""
        if self.is_writable or self.conn.close_rcvd:
            super().handle_ping()
        elif pongs := self.conn.data_to_send():
            self._owed_pong = pongs[-1]

    def send_receive_event_to_app(self) -> None:
        if self._on_message is None or self.close_sent:
            return super().send_receive_event_to_app()
        data, self.frames = b"".join(self.frames), []
        try:
            message = data.decode() if self.curr_msg_data_type == "text" else data
        except UnicodeDecodeError:
            self.conn.fail(1007, "A text message must be UTF-8.")
            return self.handle_parser_exception()
        return self._on_message(message)

    def resume_writing(self) -> None:
        super().resume_writing()
        pong, self._owed_pong = self._owed_pong, b""
        if pong and not (self.close_sent or self.transport.is_closing()):
            self.transport.write(pong)
        if self._on_writable:
            self._on_writable()
