"""uvicorn's WebSocket, with a way round ASGI for the messages of an open call.

Through ASGI each message wakes a task, and stops and starts the socket's reading. For 20 ms of
audio that costs more than the conversation does. This leans on uvicorn's own class, so its
version is held to one series.
"""

import contextlib
from collections.abc import Callable, Sequence

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.exceptions import InvalidState

EXTENSION = "antiphon.direct"  # the key of the scope's extension that holds the socket

Message = tuple[bytes, bool]  # and whether it is binary


class DirectSocket(WebSocketsSansIOProtocol):
    _on_message: Callable[[str | bytes], None] | None = None
    _on_writable: Callable[[], None] | None = None

    def take_over(
        self, on_message: Callable[[str | bytes], None], on_writable: Callable[[], None]
    ) -> None:
        """From now on, the only event that ASGI gives is the disconnection."""
        self._on_message, self._on_writable = on_message, on_writable
        self.set_reading(True)
        for event in [self.queue.get_nowait() for _ in range(self.queue.qsize())]:
            if event["type"] == "websocket.receive":
                on_message(event.get("text") or event.get("bytes") or "")  # type: ignore[arg-type]
            else:
                self.queue.put_nowait(event)

    def set_reading(self, wanted: bool) -> None:
        if wanted == self.read_paused and not self.transport.is_closing():
            self.read_paused = not wanted
            (self.transport.resume_reading if wanted else self.transport.pause_reading)()

    @property
    def is_writable(self) -> bool:
        return self.writable.is_set()

    def write(self, messages: Sequence[Message]) -> None:
        """What is written to a socket that is closing is lost."""
        if not self.transport.is_closing():
            with contextlib.suppress(InvalidState):
                for data, binary in messages:
                    (self.conn.send_binary if binary else self.conn.send_text)(data)
            self.transport.write(b"".join(self.conn.data_to_send()))

    def abort(self) -> None:
        """A close would wait for the client to read what is buffered."""
        self.transport.abort()

    # From uvicorn

    async def run_asgi(self) -> None:
        self.scope["extensions"][EXTENSION] = {"socket": self}
        await super().run_asgi()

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
        if self._on_writable:
            self._on_writable()
