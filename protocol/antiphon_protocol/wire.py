"""Link messages as ZeroMQ frames. A frame is a MessagePack array of them."""

from collections.abc import Callable, Sequence

import msgspec

from antiphon_protocol import limits, link

_Message = link.Command | link.Report

_encoder = msgspec.msgpack.Encoder()
unpack_commands: Callable[[bytes], list[link.Command]] = msgspec.msgpack.Decoder(
    list[link.Command]
).decode
unpack_reports: Callable[[bytes], list[link.Report]] = msgspec.msgpack.Decoder(
    list[link.Report]
).decode


def pack(messages: Sequence[_Message | msgspec.Raw]) -> bytes:
    return _encoder.encode(messages)


class Batcher:
    """Joins the messages of one turn of the event loop, since a send costs more than a message."""

    def __init__(
        self, send: Callable[[bytes], object], call_soon: Callable[[Callable[[], None]], object]
    ) -> None:
        self._send, self._call_soon = send, call_soon
        self._waiting: list[msgspec.Raw] = []
        self._size = 0

    def add(self, message: _Message) -> None:
        data = _encoder.encode(message)
        if self._size + len(data) > limits.MIB:
            self._flush()
        if not self._waiting:
            self._call_soon(self._flush)
        self._waiting.append(msgspec.Raw(data))
        self._size += len(data)

    def drop(self) -> None:
        self._waiting, self._size = [], 0

    def _flush(self) -> None:
        if waiting := self._waiting:
            self.drop()
            self._send(pack(waiting))
