"""Moves a conversation on, and carries it from one engine to the next.

A client event, an engine report or a timer goes in with the time; `take` gives the server events
and engine commands that follow from it.
"""

import dataclasses
from collections.abc import Callable
from functools import partial

import msgspec

from antiphon_gateway.conversation.dispatch import Dispatcher, Parts
from antiphon_gateway.conversation.input import events
from antiphon_gateway.conversation.mcp.requests import McpOutcome
from antiphon_gateway.conversation.state.outbox import Measure, Output
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.watch.delegation import DelegationOutcome
from antiphon_gateway.conversation.watch.watcher import Watcher
from antiphon_protocol import limits, link
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import RequestError
from antiphon_protocol.session import Session

_FLOW = link.Sound | link.Words | link.Consumed


class Conversation:
    def __init__(self, settings: Session, policy: Policy | None = None) -> None:
        self.id, self._policy = settings.id, policy or Policy()
        self._parts = parts = Parts(settings, self._policy)
        self._dispatcher = Dispatcher(parts, self._policy)
        self._out, self._inbox, self._tape = parts.out, parts.inbox, parts.tape
        self._media, self._turns, self._responder = parts.media, parts.turns, parts.responder
        self._mcp, self._director = parts.mcp, parts.director
        self._engine: link.EngineInfo | None = None
        self._restoring = False  # a new engine is reading the pictures and the speech again
        self._created = False
        self._unread_answers = 0

    @property
    def settings(self) -> Session:
        return self._parts.settings

    @property
    def is_full(self) -> bool:
        """The driver should stop reading from the client."""
        return self._inbox.is_full

    @property
    def has_video(self) -> bool:
        return self._director.has_video

    @property
    def can_move(self) -> bool:
        """To another engine, with nothing lost."""
        busy = self._responder.has_runs or self._turns.unfinished or self.has_video
        return not (busy or self._restoring or self._inbox.is_waiting or self._media.is_reading)

    @property
    def wakes_at(self) -> float | None:
        """When the driver should call `wake`."""
        due, watcher = self._responder.idle.due, self._parts.watcher
        for each in (
            watcher.due if watcher else None,
            self._director.due,
            self._responder.drafts.due,
        ):
            if each is not None and (due is None or each < due):
                due = each
        return due if self._engine and not self._restoring else None

    @property
    def awaits_writing(self) -> bool:
        """Otherwise `output_written` would do nothing."""
        return bool(self._unread_answers) or self._responder.owes_credit or self.has_video

    def take(self) -> tuple[list[Output], list[link.SessionCommand]]:
        return self._out.take()

    def take_measures(self) -> list[tuple[Measure, float]]:
        return self._out.take_measures()

    def receive(self, event: events.Input, size: int, now: float) -> None:
        self._inbox.put(event, size)
        self._advance(now, changed=False)

    def wake(self, now: float) -> None:
        if self.wakes_at is None or now < self.wakes_at:
            return
        if (idle := self._responder.idle.due) is not None and now >= idle:
            quiet_ms, end_ms = self._responder.idle.fire(now), self._tape.ms
            self._turns.time_out(self.settings, max(0, end_ms - quiet_ms), end_ms)
        self._advance(now, changed=True)

    def errand_ended(self, outcome: DelegationOutcome | McpOutcome, now: float) -> None:
        if isinstance(outcome, McpOutcome):
            self._mcp.ended(outcome)
        elif self._parts.watcher:
            self._parts.watcher.errand_ended(outcome)
        self._advance(now, changed=True)

    def output_written(self, now: float) -> None:
        """Everything taken so far has gone to the client."""
        self._unread_answers = 0
        self._responder.output_written()
        self._director.output_written()
        self._advance(now, changed=False)

    def close(self, now: float) -> None:
        self._responder.close(now)
        self._parts.stop_watching()
        self._engine = None

    def attach(self, engine: link.EngineInfo, now: float) -> None:
        self._engine = engine
        self._responder.attach(engine)
        self._policy = dataclasses.replace(self._policy, draws=engine.diffusion is not None)
        self._responder.keeps_remarks = self._policy.converses and not engine.only_draws
        self._media.wants_stills = bool(self._policy.delegates)
        if not self._created:
            self._created, self.settings.model = True, self.settings.model or engine.model
            self._out.emit(server.SessionCreated(msgspec.to_builtins(self.settings)))
            self._mcp.list_tools(self.settings)
        self._out.command(link.Open(self.id, self._policy.cache_salt))
        for command in self._turns.replay(self.settings):
            if isinstance(command, link.Audio):
                self._inbox.send_media(command)
            else:
                self._out.command(command)
        self._parts.forget_pictures(self._media.resend())
        if self._inbox.engine_is_behind:
            self._restoring = True
            self._out.command(link.Sync(self.id))
        else:
            self._turns.replayed(self.settings)
        self._advance(now, changed=True)

    def detach(self) -> None:
        if self._restoring:  # this media may have ended two engines, and must not reach a third
            self._tape.forget()
            self._media.drop_bytes()
        self._engine, self._restoring = None, False
        self._inbox.engine_lost()
        self._turns.engine_lost(self.settings)
        self._responder.engine_lost()
        self._director.engine_lost()
        if self._parts.watcher:
            self._parts.watcher.engine_lost()
            for refusal in () if self._policy.in_ticks else self._media.unread_frames():
                self._out.refuse(*refusal)  # a tick starts again instead

    def report(self, report: link.SessionReport, now: float) -> None:
        watcher = self._parts.watcher
        match report:
            case link.SessionFailed():
                return  # the driver ends the session
            case link.JobReport() if self._director.handle(report, now):
                pass
            case link.JobReport() if watcher and watcher.handle(report, now):
                pass
            case link.JobReport():
                self._responder.handle(report, now)
            case link.Consumed():
                self._inbox.credit += report.size
                self._turns.forget_heard(limits.INPUT_CREDIT_BYTES - self._inbox.credit)
            case link.Synced() if self._restoring:
                self._restoring = False
                self._turns.replayed(self.settings)
            case link.Synced():
                self._parts.now = now
                self._attempt(*self._inbox.synced())
            case link.MediaRead():
                if refusal := self._media.read(report):
                    self._out.refuse(*refusal)
            case _:
                if self._turns.handle(report, self.settings, now):
                    self._responder.speech_began(self.settings, now)
        self._advance(now, changed=not isinstance(report, _FLOW))

    def _advance(self, now: float, *, changed: bool) -> None:
        self._parts.now = now
        if self._engine is None or self._restoring:
            return
        if changed:
            self._settle()
        # A backlog is taken a few events at a time, so that it neither stalls other sessions nor
        # piles up answers for a client that is not reading.
        while self._unread_answers < limits.UNREAD_ANSWERS and (event := self._inbox.pop()):
            self._attempt(partial(self._dispatcher.take, event, self._engine), event.event_id)
            if not isinstance(event, events.Media):
                self._settle()
        self._director.settle(now)

    def _settle(self) -> None:
        parts, gate = self._parts, self._engine.gate if self._engine else None
        self._director.settle(parts.now)
        if parts.settings.watch and not parts.watcher and gate:
            parts.watcher = Watcher(
                self._out, parts.history, self._media, self._responder, self._policy, gate
            )
        if parts.watcher:
            parts.watcher.settle(parts.settings, parts.now)
        else:
            self._media.arrived.clear()
            self._responder.settle(parts.settings, parts.now)
        # The pictures of an item that is waiting for the engine are not in the history yet.
        if not self._inbox.is_waiting:
            watched = parts.watcher.pictures if parts.watcher else ()
            in_use = {*parts.history.shown, *self._responder.pictures_in_use, *watched}
            self._media.keep_only(in_use)

    def _attempt(self, action: Callable[[], None], event_id: str | None) -> None:
        before = self._out.event_count
        try:
            action()
        except RequestError as error:
            self._out.refuse(error, event_id)
        self._unread_answers += self._out.event_count > before
