"""Passes the output of a response's job in the engine on to its events."""

import typing
from dataclasses import dataclass, field

from antiphon_gateway.conversation.mcp.calls import Calls, Route
from antiphon_gateway.conversation.response.compaction import Compactor
from antiphon_gateway.conversation.response.resumption import Resumption
from antiphon_gateway.conversation.state.history import Entry, History
from antiphon_gateway.conversation.state.outbox import Outbox, Stage
from antiphon_gateway.conversation.state.response_events import ResponseEvents
from antiphon_protocol import limits, link
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.items import McpCall


@dataclass
class GenerationJob:
    id: int
    request: link.Request
    frame: str | None
    drafted: bool = False
    held: list[tuple[link.JobEvent, float]] = field(default_factory=list)
    owed_credit: int = 0


@dataclass(eq=False)
class ActiveResponse:
    out: Outbox
    history: History
    mcp: Calls
    reply: ResponseEvents
    sources: list[Entry]  # the history as it stood when the response began, or its own input
    own_input: bool = False
    own_settings: bool = False  # then what does not fit now may fit next time
    own_tools: bool = False
    direction: str = ""  # its own instructions, which come after the conversation's
    heard: link.Transcript | None = None  # the turn that called for it, if the client did not
    answers: list[Entry] = field(default_factory=list)  # the spoken turns that it was owed to
    resumption: Resumption | None = None  # if it goes on with a reply that a noise stopped
    job: GenerationJob | None = None  # None while a transcript is awaited
    routes: dict[str, Route] = field(default_factory=dict)  # of the job's tools that are MCP's
    is_follow_up: bool = False  # an agent has begun it by itself, after a tool's output
    ended: bool = False
    gave_way: bool = False  # to the user, who did not mean to be rid of it
    error: RequestError | None = None
    overflow: tuple[link.Request, str] | None = None  # what did not fit the model, and the cause
    awaited: Compactor | None = None  # it is making room
    own_compactor: Compactor | None = None
    basis: tuple[list[Entry], str] | None = None  # the entries and summary of its last request
    retired: set[Entry] = field(default_factory=set)  # as it began; a deletion may bring them back
    _calls: list[link.Called] = field(default_factory=list)

    @property
    def entries(self) -> list[Entry]:
        if self.own_compactor:
            return self.own_compactor.window.live
        kept = set(self.sources if self.own_input else self.history.live)
        calls = {e.id for e in kept if isinstance(e.item, McpCall)}  # a new entry, once it ends
        if not self.retired.isdisjoint(kept):
            known = self.retired.union(self.sources)
            return [entry for entry in self.history.live if entry in known or entry.evicted]
        return [e for e in self.sources if e in kept or e.id in calls]

    @property
    def answers_history(self) -> bool:
        """Says whether it is a new answer to the conversation as that stands."""
        return not (self.own_input or self.resumption)

    @property
    def summary(self) -> str:
        if self.own_compactor:
            return self.own_compactor.window.summary
        return "" if self.own_input else self.history.window.summary

    def cancel(self, reason: str, now: float) -> None:
        if self.own_compactor:
            self.own_compactor.stop()
        if self.job:
            self.out.cancel(self.job.id)
        self.reply.cancel(reason, now)
        self.ended = True

    def fail(self, code: ErrorCode, message: str) -> None:
        self.reply.fail(code, message)
        self.ended, self.error = True, RequestError(code, message)

    @property
    def owes_credit(self) -> bool:
        return self.job is not None and self.job.owed_credit >= limits.OUTPUT_CREDIT_BYTES // 8

    def return_credit(self) -> None:
        if self.job and self.owes_credit:
            self.out.command(link.Credit(self.out.session, self.job.id, self.job.owed_credit))
            self.job.owed_credit = 0

    def deliver(self, report: link.JobEvent, now: float, held: float = 0.0) -> None:
        reply, job = self.reply, self.job
        assert job
        match report:
            case link.Sound():
                job.owed_credit += len(report.data)
                reply.add_sound(report.data, now)
            case link.Prompted():
                reply.prompt = report
            case link.Looked():
                reply.notes = (link.Note(report.text, tells_of_scene=True),)
            case link.Stages():
                self._tell_wait(self._timings(job, report, held))
            case link.Words():
                job.owed_credit += 0 if job.request.speech else len(report.text.encode())
                reply.add_words(report)
            case link.Called():
                self._calls.append(report)
            case link.Ended(code=ErrorCode.CONTEXT_TOO_LONG) if not reply.tokens:
                self.overflow, self.job = (job.request, report.message), None
            case link.Ended(outcome="done"):
                # Calls go out with the end: a client that answers one at once, and asks for the
                # next response, must not find this one still active.
                for call in self._calls:
                    if route := self.routes.get(call.name):
                        self.mcp.begin(reply, call, route)
                    else:
                        reply.add_call(call)
                reply.tokens, self.ended = report.tokens, True
                reply.complete(cut_short=report.cut_short)
            case link.Ended():
                reply.tokens = report.tokens
                self.fail(report.code or ErrorCode.ENGINE_ERROR, report.message)

    def _tell_wait(self, timings: server.ResponseTimings) -> None:
        for stage in typing.get_args(Stage):
            if self.heard or stage not in ("quiet", "transcribe"):
                self.out.measure(stage, getattr(timings, f"{stage}_ms") / 1000)
        if self.reply.settings.timings is True:
            self.out.emit(timings)

    def _timings(
        self, job: GenerationJob, stages: link.Stages, held: float
    ) -> server.ResponseTimings:
        return server.ResponseTimings(
            self.reply.id,
            job.drafted,
            self.heard.quiet_ms if self.heard else 0,
            self.heard.transcribe_ms if self.heard else 0,
            stages.prefill_ms,
            stages.phrase_ms,
            stages.talk_ms,
            round(held * 1000),
        )
