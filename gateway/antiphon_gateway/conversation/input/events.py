"""Defines what a dialect may give a conversation, and keeps those events in order.

They are GA's events, and some that GA has no words for.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from antiphon_gateway.conversation.state.outbox import Notice, Outbox
from antiphon_protocol import limits, link
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.client_events import (
    AudioAppend,
    ConversationEvent,
    ItemCreate,
    OutputVideoStart,
    ResponseCreate,
    VideoAppend,
)
from antiphon_protocol.errors import RequestError
from antiphon_protocol.items import InputImage, Message
from antiphon_protocol.session import Session


@dataclass(frozen=True, kw_only=True)
class _Input:
    event_id: str | None


@dataclass(frozen=True)
class Unreadable(_Input):
    """A message that was no event. Its error keeps its place in the order."""

    error: RequestError

    def __post_init__(self) -> None:
        self.error.__traceback__ = self.error.__context__ = None  # their frames hold the message


@dataclass(frozen=True)
class Reconfigure(_Input):
    """A `session.update` whose meaning depends on the settings in force when its turn comes."""

    patch: Callable[[Session], dict[str, Any]]


@dataclass(frozen=True)
class FormattedAudio(_Input):
    """Audio that may be in another format than the session's."""

    data: bytes
    format: Callable[[AudioFormat], AudioFormat]


@dataclass(frozen=True)
class EndTurn(_Input):
    """A commit that may ask for an answer, and is no error after a turn that ended by itself."""

    wants_answer: Callable[[Session], bool]


@dataclass(frozen=True)
class Played(_Input):
    item_id: str | None  # None for the latest reply
    ms: int


class BargeIn(_Input):
    pass


@dataclass(frozen=True)
class Echo(_Input):
    notice: Notice


@dataclass(frozen=True)
class Clip(_Input):
    """A frame or a clip, with the client's own name for it."""

    append: VideoAppend
    label: str | None


@dataclass(frozen=True)
class Tick(_Input):
    """Frames and a query that count together or not at all. A `FlushWatch` must follow it."""

    frames: dict[str, tuple[str, float]]  # by path in the request: a data URL, and its time
    query: str | None  # empty withdraws it


@dataclass(frozen=True)
class Ask(_Input):
    """Words for the watch, outside the conversation. They wait for the first frame."""

    text: str


class CancelRemarks(_Input):
    """Drops the response and all that the watch was about to say. `RemarksCancelled` answers it."""


class FlushWatch(_Input):
    """Asks for `Settled`, once the watch has judged and said all that it is going to."""


@dataclass(frozen=True)
class StartFixedVideo(_Input):
    """A video of so many frames, each of whose chunks is one event, as is its trailer."""

    start: OutputVideoStart
    frames: int | None  # None for the pipeline's usual length
    model: str | None


class InputVideo(InputImage):
    """A part of a message that is a clip. The model sees a few of its frames."""


Media = AudioAppend | VideoAppend | FormattedAudio | Clip
Input = (
    ConversationEvent
    | Unreadable
    | Reconfigure
    | FormattedAudio
    | EndTurn
    | Played
    | BargeIn
    | Echo
    | Clip
    | Tick
    | Ask
    | CancelRemarks
    | FlushWatch
    | StartFixedVideo
)


def is_use(event: Input) -> bool:
    """Says whether an event brings a turn or media, or asks for a response or a video."""
    match event:
        case AudioAppend(audio=sound) | FormattedAudio(data=sound):
            return bool(sound)
        case ItemCreate(item=Message(role="user")):
            return True
    return isinstance(
        event, VideoAppend | Clip | Ask | ResponseCreate | OutputVideoStart | StartFixedVideo
    )


class EventQueue:
    """Holds events back while the engine has to answer first, or has no credit to spare."""

    def __init__(self, out: Outbox) -> None:
        self._out = out
        self._queue: deque[tuple[Input, int]] = deque()
        self._bytes = 0
        self._current: tuple[Input, int]
        self._then: Callable[[], None] | None = None
        self._lets_sound_by = False
        self._credit = limits.INPUT_CREDIT_BYTES
        self.engine_is_behind = False  # it has media that it may not have read yet

    @property
    def is_full(self) -> bool:
        return self._bytes > limits.HELD_INPUT_BYTES or len(self._queue) > limits.HELD_INPUT_EVENTS

    @property
    def is_waiting(self) -> bool:
        return self._then is not None

    def put(self, event: Input, size: int) -> None:
        self._queue.append((event, size))
        self._bytes += size

    def pop(self) -> Input | None:
        if self._credit <= 0 or not self._queue:
            return None
        event, size = self._queue[0]
        if self._then is None:
            self._current = event, size
        elif not (self._lets_sound_by and isinstance(event, AudioAppend | FormattedAudio)):
            return None
        self._queue.popleft()
        self._bytes -= size
        return event

    def send_media(self, command: link.Audio | link.Show | link.Recording) -> None:
        self._credit -= command.credit
        self.engine_is_behind = True
        self._out.command(command)

    def consumed(self, size: int) -> int:
        """Takes credit back from the engine. Returns how many bytes it has yet to read."""
        self._credit += size
        return limits.INPUT_CREDIT_BYTES - self._credit

    def after_engine(self, then: Callable[[], None], *, lets_sound_by: bool = False) -> None:
        """Finishes the current event once the engine has reported on all that it was sent."""
        self._then, self._lets_sound_by, self.engine_is_behind = then, lets_sound_by, False
        self._out.command(link.Sync(self._out.session))

    def synced(self) -> tuple[Callable[[], None], str | None]:
        """Returns the rest of the event that was waiting, and that event's id."""
        assert self._then is not None
        then, self._then = self._then, None
        return then, self._current[0].event_id

    def engine_lost(self) -> None:
        if self._then:  # the next engine starts that event again
            self._queue.appendleft(self._current)
            self._bytes += self._current[1]
        self._then, self._credit, self.engine_is_behind = None, limits.INPUT_CREDIT_BYTES, False
