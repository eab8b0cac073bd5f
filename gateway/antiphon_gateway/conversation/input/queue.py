"""Keeps client events in order, and holds them back while the engine has to answer first."""

from collections import deque
from collections.abc import Callable

from antiphon_gateway.conversation.input.events import FormattedAudio, Input
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_protocol import limits, link
from antiphon_protocol.client_events import AudioAppend


class EventQueue:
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
