"""What a conversation has to say, until its driver collects it."""

import itertools
from dataclasses import dataclass
from typing import Literal

from antiphon_protocol import link
from antiphon_protocol.errors import RequestError
from antiphon_protocol.server_events import Error, ErrorDetail, ServerEvent


class Notice:
    """Something that GA has no event for. A dialect that has none either leaves it out."""


class StayedSilent(Notice):
    """A turn that the client wanted answered had no words in it."""


@dataclass(frozen=True)
class PlaybackNoted(Notice):
    item_id: str
    heard_ms: int
    sent_ms: int


@dataclass(frozen=True)
class RemarksCancelled(Notice):
    cancelled: bool  # a response has just ended for it


@dataclass(frozen=True)
class ErrandDropped(Notice):
    id: str


Output = ServerEvent | Notice
# For the operator's metrics. A stage or a stall is in seconds.
Stage = Literal["quiet", "transcribe", "prefill", "phrase", "talk", "held"]
Measure = Stage | Literal["stall", "unchanged", "superseded"]


def refusal(error: RequestError, event_id: str | None) -> Error:
    code, param = error.code, error.param
    return Error(ErrorDetail(code=code, message=error.message, param=param, event_id=event_id))


class Outbox:
    def __init__(self, session: str) -> None:
        self.session = session
        self._events: list[Output] = []
        self._commands: list[link.SessionCommand] = []
        self._measures: list[tuple[Measure, float]] = []
        self._jobs = itertools.count(1)

    @property
    def event_count(self) -> int:
        return len(self._events)

    def emit(self, *events: Output) -> None:
        self._events += events

    def refuse(self, error: RequestError, event_id: str | None) -> None:
        self.emit(refusal(error, event_id))

    def command(self, command: link.SessionCommand) -> None:
        self._commands.append(command)

    def new_job(self) -> int:
        return next(self._jobs)

    def cancel(self, job: int) -> None:
        self.command(link.Cancel(self.session, job))

    def measure(self, what: Measure, amount: float = 1.0) -> None:
        self._measures.append((what, amount))

    def take_measures(self) -> list[tuple[Measure, float]]:
        taken, self._measures = self._measures, []
        return taken

    def take(self) -> tuple[list[Output], list[link.SessionCommand]]:
        taken = self._events, self._commands
        self._events, self._commands = [], []
        return taken
