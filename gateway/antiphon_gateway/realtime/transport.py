"""Defines what carries messages between a call and its client: a WebSocket, or WebRTC."""

from typing import Literal, Protocol

from antiphon_gateway.realtime.player import Player

TransportName = Literal["websocket", "webrtc"]


class TransportListener(Protocol):
    """A transport gives its messages to a listener, and reads no more while that is full."""

    @property
    def is_full(self) -> bool: ...
    def receive(self, message: str | bytes) -> None: ...
    def output_written(self) -> None: ...


class Transport(Protocol):
    """A transport is one connection to a client. A resumed call has several, one after another."""

    name: TransportName = "websocket"
    player: Player | None = None  # None if the client is sent sound as events, and plays it itself
    is_connected: bool = True  # else it calls `Call.connected` once it is

    def attach(self, listener: TransportListener) -> None:
        """Gives the listener the client's messages, from now until the close."""

    def send(self, data: bytes, *, binary: bool = False) -> None:
        """Queues a message. The listener is told once all that is queued has been written."""

    def flush(self) -> None:
        """Has the listener told once all is written, even if nothing more has been queued."""

    def check_room(self) -> None:
        """Reads input again, if the listener is no longer full."""

    def close(self, code: int) -> None:
        """Closes the connection, once what has been sent is written."""
