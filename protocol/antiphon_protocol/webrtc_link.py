"""Defines what passes between a gateway and its WebRTC workers, on a stream that they share.

Each message is four bytes of big-endian length, and then MessagePack.
"""

from collections.abc import Callable
from typing import Generic, Literal, TypeVar

import msgspec
from msgspec import Struct

from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.errors import ErrorCode
from antiphon_protocol.process.options import LogOptions

FORMAT = AudioFormat()  # of sound in both directions

_T = TypeVar("_T")


class Setup(Struct):
    """The gateway writes this as the first line of a worker's standard input."""

    logs: LogOptions
    public_address: str | None = None
    ports: tuple[int, int] | None = None  # the first and the last
    stun_url: str | None = None
    turn_url: str | None = None
    turn_username: str | None = None
    turn_password: str | None = None


class _Message(Struct, tag=True, array_like=True):
    peer: int


# Commands


class Offer(_Message):
    sdp: str
    local_address: str  # at which the offer arrived


class Send(_Message):
    data: bytes  # an event, for the data channel


class Play(_Message):
    """Adds sound to a reply. Replies play one at a time, in the order of their first sound."""

    reply: str
    data: bytes


class EndReply(_Message):
    reply: str


class DropReply(_Message):
    reply: str


class Close(_Message):
    """Closes the connection, once the events before this have been sent."""


# Reports


class Answer(_Message):
    sdp: str


class Connected(_Message):
    pass


class Received(_Message):
    data: bytes


class Written(_Message):
    size: int  # of all the events that have left so far


class Heard(_Message):
    data: bytes


class Seen(_Message):
    jpeg: bytes | None  # None once the camera has stopped


class Played(_Message):
    """Comes as a reply begins, once a second while it plays, and as it ends."""

    reply: str
    size: int  # so far
    state: Literal["playing", "finished", "dropped"]


class Closed(_Message):
    code: ErrorCode | None = None  # None if the peer has simply left
    cause: str = ""


Command = Offer | Send | Play | EndReply | DropReply | Close
Report = Answer | Connected | Received | Written | Heard | Seen | Played | Closed


def pack(message: Command | Report) -> bytes:
    data = msgspec.msgpack.encode(message)
    return len(data).to_bytes(4) + data


class Reader(Generic[_T]):
    """A reader finds the messages in a stream's bytes, however those are cut up."""

    def __init__(self, decode: Callable[[bytes], _T]) -> None:
        self._decode, self._unread = decode, bytearray()

    def read(self, data: bytes) -> list[_T]:
        unread, messages = self._unread, []
        unread += data
        while len(unread) >= (end := 4 + int.from_bytes(unread[:4])):
            messages.append(self._decode(bytes(unread[4:end])))
            del unread[:end]
        return messages
