"""Connects the parts of a conversation.

A client event, an engine report or a timer goes in with the time; `take` gives the server events
and engine commands that follow from it.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec import UNSET

from antiphon_gateway.conversation import inputs, orders
from antiphon_gateway.conversation import settings as rules
from antiphon_gateway.conversation.abilities import require_language, require_sight
from antiphon_gateway.conversation.editing import Editor
from antiphon_gateway.conversation.history import Entry, History
from antiphon_gateway.conversation.inbox import Inbox
from antiphon_gateway.conversation.intake import Intake
from antiphon_gateway.conversation.mcp.errands import McpOutcome
from antiphon_gateway.conversation.mcp.tools import McpTools
from antiphon_gateway.conversation.media import Media, Sight, checked, inline_bytes
from antiphon_gateway.conversation.outbox import Hushed, Measure, Outbox, Output
from antiphon_gateway.conversation.policy import Policy
from antiphon_gateway.conversation.responder import Responder
from antiphon_gateway.conversation.tape import Tape
from antiphon_gateway.conversation.turns import Turns
from antiphon_gateway.conversation.video.director import Director, Order
from antiphon_gateway.conversation.watch.errands import Outcome
from antiphon_gateway.conversation.watch.watcher import Settled, Watcher
from antiphon_protocol import client_events as client
from antiphon_protocol import limits, link
from antiphon_protocol import server_events as server
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import Session

_FLOW = link.Sound | link.Words | link.Consumed
_TALK = (
    client.AudioAppend
    | client.AudioCommit
    | client.ResponseCreate
    | client.ItemCreate
    | inputs.Sound
    | inputs.EndTurn
)


class Conversation:
    def __init__(self, settings: Session, policy: Policy | None = None) -> None:
        self.id, self.settings = settings.id, settings
        self._out = out = Outbox(self.id)
        self._inbox = Inbox(out)
        self._history = History(out)
        self._tape = Tape()
        self._media = Media(out, self._inbox)
        self._intake = Intake(self._inbox, self._history, self._media)
        self._mcp = McpTools(out, self._history, policy.mcp_servers if policy else ())
        self._editor = Editor(out, self._history, self._mcp.calls)
        self._turns = Turns(out, self._history, self._tape)
        self._responder = Responder(out, self._history, self._media, self._turns, self._mcp)
        self._director = Director(out, self._inbox, self._media)
        self._turns.on_words = self._director.hear
        self._policy = policy or Policy()
        self._responder.in_spare_time = self._policy.in_spare_time
        self._watcher: Watcher | None = None
        self._engine: link.EngineInfo | None = None
        self._restoring = False  # a new engine is reading the pictures and the speech again
        self._created = False
        self._unread_answers = 0
        self._now = 0.0
        self._began: float | None = None  # frames with no time of their own count from here

    @property
    def is_full(self) -> bool:
        """The driver should stop reading from the client."""
        return self._inbox.is_full

    @property
    def is_filming(self) -> bool:
        return self._director.is_filming

    @property
    def can_move(self) -> bool:
        """To another engine, with nothing lost."""
        busy = self._responder.has_runs or self._turns.unfinished or self.is_filming
        return not (busy or self._restoring or self._inbox.is_waiting or self._media.is_reading)

    @property
    def wakes_at(self) -> float | None:
        """When the driver should call `wake`."""
        due = self._responder.idle.due
        for each in (self._watcher.due if self._watcher else None, self._director.due):
            if each is not None and (due is None or each < due):
                due = each
        return due if self._engine and not self._restoring else None

    @property
    def awaits_writing(self) -> bool:
        """Otherwise `output_written` would do nothing."""
        return bool(self._unread_answers) or self._responder.owes_credit or self.is_filming

    def take(self) -> tuple[list[Output], list[link.SessionCommand]]:
        return self._out.take()

    def take_measures(self) -> list[tuple[Measure, float]]:
        return self._out.take_measures()

    def receive(self, event: inputs.Input, size: int, now: float) -> None:
        self._inbox.put(event, size)
        self._advance(now, changed=False)

    def wake(self, now: float) -> None:
        if self.wakes_at is None or now < self.wakes_at:
            return
        if (idle := self._responder.idle.due) is not None and now >= idle:
            quiet_ms, end_ms = self._responder.idle.fire(now), self._tape.ms
            self._turns.time_out(self.settings, max(0, end_ms - quiet_ms), end_ms)
        self._advance(now, changed=True)

    def errand_ended(self, outcome: Outcome | McpOutcome, now: float) -> None:
        if isinstance(outcome, McpOutcome):
            self._mcp.ended(outcome)
        elif self._watcher:
            self._watcher.errand_ended(outcome)
        self._advance(now, changed=True)

    def output_written(self, now: float) -> None:
        """Everything taken so far has gone to the client."""
        self._unread_answers = 0
        self._responder.output_written()
        self._director.output_written()
        self._advance(now, changed=False)

    def close(self, now: float) -> None:
        self._responder.close(now)
        self._stop_watching()
        self._engine = None

    def attach(self, engine: link.EngineInfo, now: float) -> None:
        self._engine, self._responder.history_tokens = engine, engine.history_tokens
        self._policy = dataclasses.replace(self._policy, draws=engine.diffusion is not None)
        self._responder.keeps_remarks = self._policy.converses and not engine.only_draws
        self._media.wants_stills = bool(self._policy.delegates)
        if not self._created:
            self._created, self.settings.model = True, self.settings.model or engine.model
            self._out.emit(server.SessionCreated(msgspec.to_builtins(self.settings)))
            self._mcp.list_tools(self.settings)
        self._out.command(link.Open(self.id))
        for command in self._turns.replay(self.settings):
            if isinstance(command, link.Audio):
                self._inbox.send_media(command)
            else:
                self._out.command(command)
        self._forget_pictures(self._media.resend())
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
        if self._watcher:
            self._watcher.engine_lost()
            for refusal in () if self._policy.in_ticks else self._media.unread_frames():
                self._out.refuse(*refusal)  # a tick starts again instead

    def report(self, report: link.SessionReport, now: float) -> None:
        self._now = now
        match report:
            case link.JobReport() if self._director.handle(report, now):
                pass
            case link.JobReport() if self._watcher and self._watcher.handle(report, now):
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
                self._attempt(*self._inbox.synced())
            case link.MediaRead():
                if refusal := self._media.read(report):
                    self._out.refuse(*refusal)
            case _:
                if self._turns.handle(report, self.settings, now):
                    self._responder.speech_began(self.settings, now)
        self._advance(now, changed=not isinstance(report, _FLOW))

    def _advance(self, now: float, *, changed: bool) -> None:
        self._now = now
        if self._engine is None or self._restoring:
            return
        if changed:
            self._settle()
        # A backlog is taken a few events at a time, so that it neither stalls other sessions nor
        # piles up answers for a client that is not reading.
        while self._unread_answers < limits.UNREAD_ANSWERS and (event := self._inbox.pop()):
            self._attempt(partial(self._handle, event, self._engine), event.event_id)
            if not isinstance(event, inputs.Media):
                self._settle()
        self._director.settle(now)

    def _settle(self) -> None:
        self._director.settle(self._now)
        if self.settings.watch and not self._watcher and self._engine and self._engine.gate:
            parts = self._out, self._history, self._media, self._responder
            self._watcher = Watcher(*parts, self._policy, self._engine.gate)
        if self._watcher:
            self._watcher.settle(self.settings, self._now)
        else:
            self._media.arrived.clear()
            self._responder.settle(self.settings, self._now)
        # The pictures of an item that is waiting for the engine are not in the history yet.
        if not self._inbox.is_waiting:
            watched = self._watcher.pictures if self._watcher else ()
            self._media.keep_only(
                {*self._history.shown, *self._responder.pictures_in_use, *watched}
            )

    def _attempt(self, action: Callable[[], None], event_id: str | None) -> None:
        before = self._out.event_count
        try:
            action()
        except RequestError as error:
            self._out.refuse(error, event_id)
        self._unread_answers += self._out.event_count > before

    def _handle(self, event: inputs.Input, engine: link.EngineInfo) -> None:
        heard = self.settings.audio.input.format
        if isinstance(event, _TALK):
            require_language(engine)
        match event:
            case client.AudioAppend():
                self._hear(event.audio, heard)
            case _ if isinstance(event, Order):
                self._director.take(event, engine)
            case inputs.Unreadable():  # raised, it would make a cycle with this frame
                self._out.refuse(event.error, event.event_id)
            case inputs.Echo():
                self._out.emit(event.notice)
            case inputs.Sound():
                self._hear(event.data, event.format(heard))
            case client.VideoAppend():
                self._show(event, None, engine)
            case inputs.Clip():
                self._show(event.append, event.label, engine)
            case inputs.Tick():
                self._tick(event, self._watching(engine))
            case inputs.Ask():
                watcher = self._watching(engine)
                self._in_order(lambda: watcher.ask(event.text, self._now))
            case inputs.Drain():
                self._in_order(self._watcher.drain if self._watcher else self._settled)
            case inputs.Hush():
                self._in_order(self._hush)
            case client.AudioCommit():
                self._commit(None)
            case inputs.EndTurn():
                self._commit(event.wants_answer(self.settings))
            case client.AudioClear():
                self._out.command(link.Clear(self.id))
                self._inbox.after_engine(self._cleared)
            case client.ItemCreate():
                add = partial(self._add, event.previous_item_id)
                self._intake.take({"item": event.item}, add, sees=engine.sees, format=heard)
            case client.ItemRetrieve():
                self._editor.retrieve(event)
            case client.ItemDelete():
                self._editor.delete(event)
            case client.ItemTruncate():
                self._editor.truncate(event)
            case inputs.Played():
                self._editor.played(event, self._responder.recent_items)
            case client.ResponseCancel():
                self._responder.cancel(event.response_id, self._now)
            case inputs.BargeIn():
                self._responder.interrupt("client_cancelled", self._now)
            case client.OutputAudioClear():
                self._responder.interrupt("client_cancelled", self._now)
                self._out.emit(
                    server.OutputAudioCleared(next(reversed(self._responder.recent), ""))
                )
            case client.ResponseCreate():
                self._respond(event.response or client.ResponseOptions(), engine)
            case client.SessionUpdate():
                self._in_order(lambda: self._update(rules.from_ga_client(event.session), engine))
            case inputs.Reconfigure():
                self._in_order(lambda: self._update(event.patch(self.settings), engine))
            case client.VideoClear():
                self._in_order(self._forget_frames)

    def _in_order(self, action: Callable[[], None]) -> None:
        """Act at the place in the audio where the event arrived, however fast the audio came."""
        if self._inbox.engine_is_behind:
            self._inbox.after_engine(action)
        else:
            action()

    def _update(self, patch: dict[str, Any], engine: link.EngineInfo) -> None:
        settings = rules.updated(self.settings, patch)
        if patch.get("tools"):
            self._mcp.check(settings, "session")
        listen = orders.listening(settings)
        orders.check_languages(listen.languages, engine)
        if settings.watch:
            require_sight(engine.gate is not None, "session.watch")
        if self._responder.has_spoken and rules.voice_of(settings) != rules.voice_of(self.settings):
            param = "session.audio.output.voice"
            message = f"{param}: It cannot change once it has spoken; set it in response.create."
            raise RequestError(ErrorCode.VOICE_LOCKED, message, param)
        self.settings = settings
        if not settings.watch:
            self._stop_watching()
        self._out.command(listen)
        self._out.emit(server.SessionUpdated(msgspec.to_builtins(settings)))
        if patch.get("tools"):
            self._mcp.list_tools(settings)

    def _add(self, previous_id: str | None, entries: list[Entry]) -> None:
        self._editor.add(entries[0], previous_id)
        self._director.hear(entries[0])

    def _respond(self, options: client.ResponseOptions, engine: link.EngineInfo) -> None:
        settings = rules.for_response(self.settings, options)
        if options.tools:
            self._mcp.check(settings, "response")

        def create(entries: list[Entry]) -> None:
            own_input = None if options.input is None else entries
            self._responder.create(settings, options, own_input, self._now)

        given = {f"response.input[{at}]": item for at, item in enumerate(options.input or ())}
        self._intake.take(given, create, sees=engine.sees, format=settings.audio.input.format)

    def _hear(self, data: bytes, format: AudioFormat) -> None:
        samples = self._tape.record(checked(data, "audio"), format)
        self._inbox.send_media(link.Audio(self.id, format, data=samples))

    def _show(self, event: client.VideoAppend, label: str | None, engine: link.EngineInfo) -> None:
        if (event.image is UNSET) == (event.video is UNSET):
            message = "image: Give either an image or a video."
            raise RequestError(ErrorCode.MISSING_PARAMETER, message, "image")
        param = "video" if event.image is UNSET else "image"
        require_sight(engine.sees, param)
        data = inline_bytes(getattr(event, param), param)
        self._began = self._now if self._began is None else self._began
        ms = (
            round((self._now - self._began) * 1000)
            if event.timestamp_ms is None
            else event.timestamp_ms
        )
        self._media.show(
            data, "frame" if param == "image" else "clip", param, event.event_id, Sight(ms, label)
        )

    def _tick(self, tick: inputs.Tick, watcher: Watcher) -> None:
        frames = {path: inline_bytes(url, path) for path, (url, _) in tick.frames.items()}
        for path, data in frames.items():
            self._media.show(data, "frame", path, tick.event_id, Sight(tick.frames[path][1]))
        self._inbox.after_engine(lambda: watcher.tick(len(frames), tick.query))

    def _watching(self, engine: link.EngineInfo) -> Watcher:
        require_sight(engine.gate is not None, "video")
        assert self._watcher
        return self._watcher

    def _stop_watching(self) -> None:
        if self._watcher:
            self._watcher.close()
        self._watcher = None

    def _settled(self) -> None:
        self._out.emit(Settled())

    def _hush(self) -> None:
        was_active = self._responder.is_active
        self._responder.interrupt("client_cancelled", self._now)
        if self._watcher:
            self._watcher.hush()
        self._out.emit(Hushed(was_active))

    def _commit(self, wants_answer: bool | None) -> None:
        self._out.command(link.Commit(self.id))
        self._inbox.after_engine(self._turns.expect_commit(wants_answer))

    def _cleared(self) -> None:
        self._turns.clear()
        self._out.emit(server.AudioCleared())

    def _forget_pictures(self, lost: list[str]) -> None:
        self._history.forget_pictures(lost)
        if self._watcher:
            self._watcher.forget_pictures(lost)

    def _forget_frames(self) -> None:
        self._forget_pictures(self._media.clear_frames())
        self._responder.drafts.forget_frames()
        self._out.emit(server.VideoCleared())
