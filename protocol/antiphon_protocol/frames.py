"""Binary WebSocket frames for media, which spare both ends the base64.

A frame is four bytes of big-endian length, an event as JSON with its media field empty, and then
that media.
"""

from typing import Any, TypeVar

import msgspec

SUBPROTOCOL = "antiphon.binary.v1"

_Event = TypeVar("_Event")
_MEDIA_FIELDS = ("audio", "image", "video", "delta")


def is_frame(message: str | bytes) -> bool:
    """No JSON begins with a zero byte, and no event without its media is 16 MiB long."""
    return message[:1] == b"\0"


def pack(event: dict[str, Any]) -> bytes:
    """An event with no media is plain JSON, for a text frame."""
    for name in _MEDIA_FIELDS:
        if isinstance(media := event.get(name), bytes):
            head = msgspec.json.encode(event | {name: ""})
            return b"".join([len(head).to_bytes(4), head, media])
    return msgspec.json.encode(event)


def split(message: str | bytes) -> tuple[str | bytes, bytes | None]:
    """The JSON of any message, and the media of one that is a frame."""
    if isinstance(message, str) or not is_frame(message):
        return message, None
    end = 4 + int.from_bytes(message[:4])
    return message[4:end], message[end:]


def joined(event: _Event, media: bytes | None) -> _Event:
    if media is not None:
        empty = (name for name in _MEDIA_FIELDS if getattr(event, name, None) in ("", b""))
        if (name := next(empty, None)) is None:
            raise msgspec.ValidationError("A binary frame needs an event with an empty media field")
        setattr(event, name, media)
    return event
