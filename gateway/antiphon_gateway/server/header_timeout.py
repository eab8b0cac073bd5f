"""Gives a request's headers a deadline, which uvicorn's HTTP lacks."""

import asyncio

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol

from antiphon_protocol import limits

_TOO_SLOW = (
    b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-type: text/plain\r\n\r\n"
    b"The request's headers did not arrive within %d seconds."
)


class HeaderTimeoutProtocol(H11Protocol):
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_head()

    def on_response_complete(self) -> None:
        self._expect_head()
        super().on_response_complete()

    def handle_websocket_upgrade(self, event: h11.Request) -> None:
        self._stop_expecting()
        super().handle_websocket_upgrade(event)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_expecting()
        super().connection_lost(exc)

    def _expect_head(self) -> None:
        self._stop_expecting()
        self._head_timer = self.loop.call_later(limits.HEAD_SECONDS, self._time_out)

    def _stop_expecting(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None

    def _time_out(self) -> None:
        is_answering = self.cycle is not None and not self.cycle.response_complete
        if not (is_answering or self.transport.is_closing()):
            if self.conn.their_state is h11.IDLE:  # else a refused body is still coming
                self.transport.write(_TOO_SLOW % limits.HEAD_SECONDS)
            self.transport.close()
