"""Link messages as ZeroMQ frames."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec

from antiphon_protocol import link

_Message = TypeVar("_Message")
_WITH_DATA = link.WithMedia | link.Sound | link.FilePart

_encoder = msgspec.msgpack.Encoder()
_commands: msgspec.msgpack.Decoder[link.Command] = msgspec.msgpack.Decoder(link.Command)
_reports: msgspec.msgpack.Decoder[link.Report] = msgspec.msgpack.Decoder(link.Report)


def pack(message: link.Command | link.Report) -> list[bytes]:
    if isinstance(message, _WITH_DATA):
        return [_encoder.encode(msgspec.structs.replace(message, data=b"")), message.data]
    return [_encoder.encode(message)]


def unpack_command(frames: Sequence[bytes]) -> link.Command:
    return _unpack(_commands, frames)


def unpack_report(frames: Sequence[bytes]) -> link.Report:
    return _unpack(_reports, frames)


def _unpack(decoder: msgspec.msgpack.Decoder[_Message], frames: Sequence[bytes]) -> _Message:
    message = decoder.decode(frames[0])
    if isinstance(message, _WITH_DATA):
        message.data = frames[-1]
    return message
