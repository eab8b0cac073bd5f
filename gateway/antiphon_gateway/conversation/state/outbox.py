"""Holds what a conversation has to say until its driver collects it, and routes the answers."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, Literal, ParamSpec

from antiphon_protocol import link
from antiphon_protocol.errors import RequestError
from antiphon_protocol.server_events import Error, ErrorDetail, ServerEvent

_Fields = ParamSpec("_Fields")
JobHandler = Callable[[link.JobEvent, float], None]  # takes each report, and the time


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
class ExternalRequest(Notice):
    """A request to another server, which the driver makes."""

    id: str


@dataclass(frozen=True)
class ExternalOutcome:
    id: str  # of its request


@dataclass(frozen=True)
class RequestDropped(Notice):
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
        self.shows_watch = False
        self._events: list[Output] = []
        self._commands: list[link.SessionCommand] = []
        self._measures: list[tuple[Measure, float]] = []
        self._job_ids = itertools.count(1)
        self._jobs: dict[int, JobHandler] = {}  # those that are running, and still wanted
        self._requests: dict[str, Callable[[Any], None]] = {}

    @property
    def event_count(self) -> int:
        return len(self._events)

    def emit(self, *events: Output) -> None:
        self._events += events

    def emit_for_watch(self, event: ServerEvent) -> None:
        """A client that has not set `session.watch` may know nothing of its events."""
        self._events += [event] * self.shows_watch

    def refuse(self, error: RequestError, event_id: str | None) -> None:
        self.emit(refusal(error, event_id))

    def command(self, command: link.SessionCommand) -> None:
        self._commands.append(command)

    def start_job(
        self,
        handler: JobHandler,
        command: Callable[Concatenate[str, int, _Fields], link.JobCommand],
        *fields: _Fields.args,
        **named: _Fields.kwargs,
    ) -> int:
        """Sends the command for a new job, whose reports go to `handler`. Returns its id."""
        self._jobs[job := next(self._job_ids)] = handler
        self.command(command(self.session, job, *fields, **named))
        return job

    def hand_over(self, job: int, handler: JobHandler) -> None:
        if job in self._jobs:
            self._jobs[job] = handler

    def cancel(self, job: int | None) -> None:
        """Cancels a job, if one is given. Any output that is on its way is dropped."""
        if job is not None:
            self._jobs.pop(job, None)
            self.command(link.Cancel(self.session, job))

    def forget_jobs(self) -> None:
        self._jobs.clear()

    def deliver(self, report: link.JobEvent, now: float) -> None:
        if handler := self._jobs.get(report.job):
            if isinstance(report, link.Ended):
                del self._jobs[report.job]
            handler(report, now)

    def request(self, request: ExternalRequest, on_outcome: Callable[[Any], None]) -> None:
        self._requests[request.id] = on_outcome
        self.emit(request)

    def drop_request(self, request_id: str) -> None:
        self._requests.pop(request_id, None)
        self.emit(RequestDropped(request_id))

    def forget_requests(self) -> None:
        self._requests.clear()

    def deliver_outcome(self, outcome: ExternalOutcome) -> None:
        if on_outcome := self._requests.pop(outcome.id, None):
            on_outcome(outcome)

    def measure(self, what: Measure, amount: float = 1.0) -> None:
        self._measures.append((what, amount))

    def take_measures(self) -> list[tuple[Measure, float]]:
        taken, self._measures = self._measures, []
        return taken

    def take(self) -> tuple[list[Output], list[link.SessionCommand]]:
        taken = self._events, self._commands
        self._events, self._commands = [], []
        return taken
