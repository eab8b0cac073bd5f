"""uvicorn's WebSocket, with a way round ASGI for the messages of an open call.

Through ASGI each message wakes a task, and stops and starts the socket's reading. For 20 ms of
audio that costs more than the conversation does. This leans on uvicorn's own class, so its
version is held to one series.
"""

import contextlib
import time
from collections.abc import Callable, Sequence

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.exceptions import InvalidState
from websockets.frames import Frame

EXTENSION = "antiphon.direct"  # the key of the scope's extension that holds the socket

OutgoingMessage = tuple[bytes, bool]  # and whether it is binary

# One read can hold thousands of small messages. Other sockets get their turn between slices of it.
_SLICE_BYTES, _TURN_SECONDS = 4_096, 0.001


class DirectSocket(WebSocketsSansIOProtocol):
    _on_message: Callable[[str | bytes], None] | None = None
    _on_writable: Callable[[], None] | None = None
    _unparsed = memoryview(b"")
    _is_wanted = True
    _owed_pong = b""
    _fragments: bytearray | None = None

    def take_over(
        self, on_message: Callable[[str | bytes], None], on_writable: Callable[[], None]
    ) -> None:
        """From now on, the only event that ASGI gives is the disconnection."""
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
        self._steer()

    @property
    def is_writable(self) -> bool:
        return self.writable.is_set()

    def write(self, messages: Sequence[OutgoingMessage]) -> None:
        """What is written to a socket that is closing is lost."""
        if not self.transport.is_closing():
            with contextlib.suppress(InvalidState):
                for data, binary in messages:
                    (self.conn.send_binary if binary else self.conn.send_text)(data)
            self.transport.write(b"".join(self.conn.data_to_send()))

    def abort(self) -> None:
        """A close would wait for the client to read what is buffered."""
        self.transport.abort()

    def _steer(self) -> None:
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
        self._steer()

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
        """uvicorn keeps each fragment apart, at a cost that the limit of size does not count."""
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
