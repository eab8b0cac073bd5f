"""Defines what carries messages between a call and its client. `websocket.py` implements it."""

from typing import Protocol


class TransportListener(Protocol):
    """A transport gives its messages to a listener, and reads no more while that is full."""

    @property
    def is_full(self) -> bool: ...
    def receive(self, message: str | bytes) -> None: ...
    def output_written(self) -> None: ...


class Transport(Protocol):
    """A transport is one connection to a client. A resumed call has several, one after another."""

    def attach(self, listener: TransportListener) -> None:
        """Gives the listener the client's messages, from now until the close."""

    def send(self, data: bytes, *, binary: bool = False) -> None:
        """Queues a message. The listener is told once all that is queued has been written."""

    def check_room(self) -> None:
        """Reads input again, if the listener is no longer full."""

    def close(self, code: int) -> None:
        """Closes the connection, once what has been sent is written."""
