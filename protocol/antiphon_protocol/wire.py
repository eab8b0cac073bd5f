"""Link messages as ZeroMQ frames, and the keys that guard a TCP link."""

import hashlib
from collections.abc import Sequence
from typing import Literal, TypeVar

import msgspec

from antiphon_protocol import link
from antiphon_protocol.errors import CommandError

_Message = TypeVar("_Message")
_SHORTEST_KEY = 32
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


def curve_secret(link_key: str | None, side: Literal["gateway", "engine"]) -> bytes:
    """One side's 32-byte CURVE secret. Both come from one shared key, so there is one to copy."""
    if link_key is None or len(link_key) < _SHORTEST_KEY:
        raise CommandError(
            f"A tcp:// link needs the same --link-key, of at least {_SHORTEST_KEY} random "
            "characters, on the gateway and the engine."
        )
    return hashlib.sha256(f"antiphon {side} {link_key}".encode()).digest()
