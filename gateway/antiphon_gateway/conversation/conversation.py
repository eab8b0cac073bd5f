"""Builds a conversation's parts, and passes each input to the right one.

A client event, an engine report or a timer goes in with the time; `take` gives the server events
and engine commands that follow from it.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec import UNSET

from antiphon_gateway.conversation.agent import AgentTurns
from antiphon_gateway.conversation.input import events
from antiphon_gateway.conversation.input.audio_replay import AudioReplayBuffer
from antiphon_gateway.conversation.input.containers import ContainerFilter
from antiphon_gateway.conversation.input.events import EventQueue
from antiphon_gateway.conversation.input.media import Frame, Media
from antiphon_gateway.conversation.input.turns import Turns
from antiphon_gateway.conversation.items import ItemCommands, ItemReader
from antiphon_gateway.conversation.mcp.tools import McpTools
from antiphon_gateway.conversation.response.responder import Responder
from antiphon_gateway.conversation.snapshot import ConversationState, history_state, restore_history
from antiphon_gateway.conversation.state import engine_requests
from antiphon_gateway.conversation.state import settings as rules
from antiphon_gateway.conversation.state.engine_requests import require_language, require_sight
from antiphon_gateway.conversation.state.history import Entry, History
from antiphon_gateway.conversation.state.outbox import (
    ExternalOutcome,
    Measure,
    Outbox,
    Output,
    RemarksCancelled,
)
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.video.controller import VideoCommand, VideoController
from antiphon_gateway.conversation.watch.watcher import Settled, Watcher, WatchState
from antiphon_gateway.parsing import checked, inline_bytes
from antiphon_protocol import client_events as client
from antiphon_protocol import limits, link
from antiphon_protocol import server_events as server
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import Session

_FLOW = link.Sound | link.Words | link.Consumed  # reports that call for no new decision
_TALK = (
    client.AudioAppend
    | client.AudioCommit
    | client.ResponseCreate
    | client.ItemCreate
    | events.FormattedAudio
    | events.EndTurn
)


class Conversation:
    def __init__(self, settings: Session, policy: Policy | None = None) -> None:
        self.id, self.settings, self._policy = settings.id, settings, policy or Policy()
        self._out = out = Outbox(settings.id)
        self._queue = EventQueue(out)
        self._history = history = History(out)
        self._audio = AudioReplayBuffer()
        self._containers = ContainerFilter()
        self._media = media = Media(out, self._queue)
        self._video = VideoController(out, self._queue, media)
        self._mcp = McpTools(out, history, self._policy)
        self._item_reader = ItemReader(self._queue, history, media)
        self._items = ItemCommands(out, history, self._mcp.calls)
        self._turns = Turns(out, history, self._audio, on_words=self._video.hear)
        self._responder = Responder(out, history, media, self._turns, self._mcp, self._policy)
        self._agent = AgentTurns(out, history, self._responder, self._mcp.calls, self._policy)
        self._watcher: Watcher | None = None
        self._restored_watch: WatchState | None = None  # until there is an engine to watch with
        self._engine: link.EngineInfo | None = None
        self._now = 0.0  # an input that has waited for the engine acts at the time of its answer
        self._first_frame_at: float | None = None  # frames with no time of their own count from it
        self._frame_ms = 0.0  # of the last such frame
        self._restoring = False  # a new engine is reading the pictures and the speech again
        self._is_announced = self.has_had_engine = False
        self._unread_answers = self._held_events = 0
        self.on_audio: Callable[[bytes, AudioFormat], None] | None = None  # for a recording

    # What the driver asks

    @property
    def is_full(self) -> bool:
        """Says whether the driver should stop reading from the client."""
        return self._queue.is_full

    @property
    def has_video(self) -> bool:
        return self._video.has_video

    @property
    def can_move(self) -> bool:
        """Says whether it could go to another engine with nothing lost."""
        busy = self._responder.has_responses or self._turns.unfinished or self.has_video
        return not (busy or self._restoring or self._queue.is_waiting or self._media.is_reading)

    @property
    def is_settled(self) -> bool:
        """Says whether its state has the whole effect of every event so far."""
        return not (self._held_events or self._queue.is_waiting or self._turns.unfinished)

    @property
    def sees(self) -> bool:
        return bool(self._engine and self._engine.sees and self.settings.type == "realtime")

    @property
    def wakes_at(self) -> float | None:
        """Gives the time at which the driver should call `wake`."""
        due, responder = self._watcher.due if self._watcher else None, self._responder
        for each in (responder.idle.due, responder.drafts.due, self._video.due, self._agent.due):
            if each is not None and (due is None or each < due):
                due = each
        return due if self._engine and not self._restoring else None

    @property
    def awaits_writing(self) -> bool:
        """Says whether `output_written` would do anything."""
        return bool(self._unread_answers) or self._responder.owes_credit or self.has_video

    def take(self) -> tuple[list[Output], list[link.SessionCommand]]:
        return self._out.take()

    def take_measures(self) -> list[tuple[Measure, float]]:
        return self._out.take_measures()

    def entry(self, item_id: str) -> Entry | None:
        return self._history.get(item_id)

    def so_far(self) -> list[Output]:
        """Returns the events that bring a new listener up to date."""
        if not self._is_announced:
            return []
        entries = self._history.entries
        before = [None, *(entry.id for entry in entries)]
        added = map(server.ItemAdded, (entry.snapshot() for entry in entries), before)
        return [server.SessionCreated(msgspec.to_builtins(self.settings)), *added]

    def state(self) -> ConversationState:
        return ConversationState(
            msgspec.to_builtins(self.settings),
            history_state(self._history),
            self._agent.state,
            self._watcher.state() if self._watcher else self._restored_watch,
            self._frame_ms,
            self._turns.language,
            self._responder.state(),
        )

    # What the driver tells

    def restore(self, state: ConversationState) -> None:
        """Goes on from another's state. This one must be new, and have that one's settings."""
        restore_history(self._history, state.history)
        self._agent.restore(state.agent)
        self._restored_watch, self._frame_ms = state.watch, state.frame_ms
        self._turns.language = state.language
        self._responder.restore(state.responder)
        self._is_announced = True

    def caller_arrived(self, now: float) -> None:
        self._agent.caller_arrived(now)
        self._advance(now, changed=self.settings.prompt is not None)

    def played(
        self, event: server.ServerEvent | None, cut: tuple[str, int] | None, now: float
    ) -> None:
        """Takes the word of the server's own player: an event, and where it cut an item short."""
        self._out.emit(*filter(None, [event]))
        if cut and (entry := self._history.get(cut[0])) and entry.playback:
            self._items.truncate(client.ItemTruncate(*cut))
            self._advance(now, changed=True)

    def receive(self, event: events.Input, size: int, now: float) -> None:
        self._queue.put(event, size)
        self._held_events += 1
        self._advance(now, changed=False)

    def report(self, report: link.SessionReport, now: float) -> None:
        match report:
            case link.JobReport():
                self._out.deliver(report, now)
            case link.Consumed():
                self._turns.forget_heard(self._queue.consumed(report.size))
            case link.Synced() if self._restoring:
                self._restoring = False
                self._turns.replayed(self.settings)
            case link.Synced():
                self._now = now
                self._attempt(*self._queue.synced())
            case link.MediaRead():
                if refusal := self._media.read(report):
                    self._out.refuse(*refusal)
                self._mark_new_source()
            case link.SessionFailed():
                return  # the driver ends the session
            case _:
                if self._turns.handle(report, self.settings, now):
                    self._responder.speech_began(self.settings, now)
        self._advance(now, changed=not isinstance(report, _FLOW))

    def wake(self, now: float) -> None:
        if self.wakes_at is None or now < self.wakes_at:
            return
        if (idle := self._responder.idle.due) is not None and now >= idle:
            quiet_ms, end_ms = self._responder.idle.fire(now), self._audio.ms
            self._turns.time_out(self.settings, max(0, end_ms - quiet_ms), end_ms)
        self._advance(now, changed=True)

    def request_ended(self, outcome: ExternalOutcome, now: float) -> None:
        self._out.deliver_outcome(outcome)
        self._advance(now, changed=True)

    def output_written(self, now: float, takes_sound: bool = True) -> None:
        """Notes that everything taken so far has gone to the client, or to a player with room."""
        self._unread_answers = 0
        if takes_sound:
            self._responder.output_written()
        self._video.output_written()
        self._advance(now, changed=False)

    def close(self, now: float) -> None:
        self._responder.close(now)
        self._stop_watching()
        self._engine = None

    def release(self) -> None:
        """Lets go of work in flight, whose handlers would keep an ended session's media alive."""
        self._out.forget_jobs()
        self._out.forget_requests()

    def attach(self, engine: link.EngineInfo, now: float) -> None:
        """Gives it an engine, which is sent whatever a lost one had of its pictures and speech."""
        self._engine = engine
        self._responder.attach(engine)
        if self._watcher:
            self._watcher.attach(engine)
        self._policy = dataclasses.replace(self._policy, draws=engine.diffusion is not None)
        if not self._is_announced:
            self._is_announced, self.settings.model = True, self.settings.model or engine.model
            self._out.emit(server.SessionCreated(msgspec.to_builtins(self.settings)))
        if not self.has_had_engine:
            self.has_had_engine = True
            self._mcp.list_tools(self.settings)
        adapter = self.settings.model if self.settings.model in engine.adapters else ""
        self._out.command(link.Open(self.id, self._policy.cache_salt, self._policy.minted, adapter))
        for command in self._turns.replay(self.settings):
            if isinstance(command, link.Audio):
                self._queue.send_media(command)
            else:
                self._out.command(command)
        self._forget_pictures(self._media.resend())
        if self._queue.engine_is_behind:
            self._restoring = True
            self._out.command(link.Sync(self.id))
        else:
            self._turns.replayed(self.settings)
        self._advance(now, changed=True)

    def detach(self) -> None:
        """Notes that its engine has gone."""
        if self._restoring:  # this media may have ended two engines, and must not reach a third
            self._audio.forget()
            self._media.drop_bytes()
        self._engine, self._restoring = None, False
        self._out.forget_jobs()
        self._held_events += self._queue.is_waiting  # that event is taken again
        self._queue.engine_lost()
        self._turns.engine_lost(self.settings)
        self._responder.engine_lost()
        self._video.engine_lost()
        if self._watcher:
            self._watcher.engine_lost()
            for refusal in () if self._policy.in_ticks else self._media.unread_frames():
                self._out.refuse(*refusal)  # a tick starts again instead

    # The loop

    def _advance(self, now: float, *, changed: bool) -> None:
        self._now = now
        if self._engine is None or self._restoring:
            return
        if changed:
            self._settle()
        # A backlog is taken a few events at a time, so that it neither stalls other sessions nor
        # piles up answers for a client that is not reading.
        while self._unread_answers < limits.UNREAD_ANSWERS and (event := self._queue.pop()):
            self._held_events -= 1
            self._attempt(partial(self._dispatch, event, self._engine), event.event_id)
            if not isinstance(event, events.Media):
                self._settle()
        self._video.settle(now)

    def _settle(self) -> None:
        """Starts or stops whatever the present state calls for. The user goes before a watch."""
        settings, now, media, responder = self.settings, self._now, self._media, self._responder
        self._video.settle(now)
        self._out.shows_watch = bool(settings.watch)
        if not self._watcher and (engine := self._engine) and self._may_watch(engine):
            parts = self._out, self._history, media, responder, self._policy
            self._watcher = Watcher(*parts, engine, settings)
            if restored := self._restored_watch:
                self._watcher.restore(restored)
                self._restored_watch = None
        if watcher := self._watcher:
            watcher.observe(settings, self._turns.pause.text if self._turns.pause else "", now)
            responder.settle(settings, now, self._advise)
            while watcher.speak(settings, now):
                responder.settle(settings, now, self._advise)
            watcher.tidy(now)
        else:
            media.take_frames()
            responder.settle(settings, now, self._advise)
        if self._agent.settle(settings, now):
            responder.settle(settings, now, self._advise)
        self._turns.tell_question(settings)
        # The pictures of an item that is waiting for the engine are not in the history yet.
        if not self._queue.is_waiting:
            watched = watcher.pictures if watcher else ()
            media.keep_only({*self._history.shown, *responder.pictures_in_use, *watched})

    def _advise(self, turn: Entry) -> bool:
        return self._video.advise(turn) and (not self._watcher or self._watcher.advise(turn))

    def _may_watch(self, engine: link.EngineInfo) -> bool:
        """With a camera, a user may ask for a watch; but not of an agent, or of a tiny model."""
        is_call = self._policy.converses and self.sees and not self.settings.prompt
        is_offered = is_call and not engine.is_tiny and (self._media.newest or self._restored_watch)
        return engine.gate is not None and bool(self.settings.watch or is_offered)

    def _attempt(self, action: Callable[[], None], event_id: str | None) -> None:
        before = self._out.event_count
        try:
            action()
        except RequestError as error:
            self._out.refuse(error, event_id)
        self._unread_answers += self._out.event_count > before

    # A client's events

    def _dispatch(self, event: events.Input, engine: link.EngineInfo) -> None:
        heard = self.settings.audio.input.format
        if isinstance(event, _TALK):
            require_language(engine)
        if grant := self._policy.grant:
            grant.check(event)
        event = self._containers.screen(event, heard)
        match event:
            case client.AudioAppend():
                self._hear(event.audio, heard)
            case _ if isinstance(event, VideoCommand):
                self._video.take(event, engine)
            case events.Unreadable():  # raised, it would make a cycle with this frame
                self._out.refuse(event.error, event.event_id)
            case events.Echo():
                self._out.emit(event.notice)
            case events.FormattedAudio():
                self._hear(event.data, event.format(heard))
            case client.VideoAppend():
                self._show(event, None, engine)
            case events.Clip():
                self._show(event.append, event.label, engine)
            case events.Tick():
                self._tick(event, self._watching(engine))
            case events.Ask():
                watcher = self._watching(engine)
                self._in_order(lambda: watcher.ask(event.text, self._now))
            case events.FlushWatch():
                self._in_order(self._watcher.flush if self._watcher else self._settled)
            case events.CancelRemarks():
                self._in_order(self._cancel_remarks)
            case client.AudioCommit():
                self._commit(None)
            case events.EndTurn():
                self._commit(event.wants_answer(self.settings))
            case client.AudioClear():
                self._out.command(link.Clear(self.id))
                self._queue.after_engine(self._cleared)
            case client.ItemCreate():
                add = partial(self._add, event.previous_item_id)
                self._item_reader.take({"item": event.item}, add, sees=engine.sees, format=heard)
            case client.ItemRetrieve():
                self._items.retrieve(event)
            case client.ItemDelete():
                self._items.delete(event)
            case client.ItemTruncate():
                self._items.truncate(event)
            case events.Played():
                self._items.played(event, self._responder.recent_items)
            case client.ResponseCancel():
                self._responder.cancel(event.response_id, self._now)
            case events.BargeIn():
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
            case events.Reconfigure():
                self._in_order(lambda: self._update(event.patch(self.settings), engine))
            case client.VideoClear():
                self._in_order(self._forget_frames)

    def _in_order(self, action: Callable[[], None]) -> None:
        """Acts at the place in the audio where the event arrived, however fast the audio came."""
        if self._queue.engine_is_behind:
            self._queue.after_engine(action)
        else:
            action()

    def _update(self, patch: dict[str, Any], engine: link.EngineInfo) -> None:
        settings, picks_agent = (
            self._policy.updated(self.settings, patch),
            bool(patch.get("prompt")),
        )
        if patch.get("tools"):
            self._mcp.check(settings, "session")
        listen = engine_requests.listening(settings)
        engine_requests.check_languages(listen.languages, engine)
        if settings.watch:
            require_sight(engine.gate is not None, "session.watch")
        changes_voice = rules.voice_of(settings) != rules.voice_of(self.settings)
        if changes_voice and self._responder.has_spoken and not picks_agent:
            param = "session.audio.output.voice"
            message = f"{param}: It cannot change once it has spoken; set it in response.create."
            raise RequestError(ErrorCode.VOICE_LOCKED, message, param)
        if (settings.instructions, settings.tools) != (
            self.settings.instructions,
            self.settings.tools,
        ):
            self._history.retry_long_items()
        self.settings = settings
        if not settings.watch and ("watch" in patch or picks_agent):
            self._stop_watching()
        self._out.command(listen)
        self._out.emit(server.SessionUpdated(msgspec.to_builtins(settings)))
        if patch.get("tools") or picks_agent:
            self._mcp.list_tools(settings)

    def _add(self, previous_id: str | None, entries: list[Entry]) -> None:
        self._items.add(entries[0], previous_id)
        self._video.hear(entries[0])

    def _respond(self, options: client.ResponseOptions, engine: link.EngineInfo) -> None:
        settings = self._policy.confined(rules.for_response(self.settings, options), "response")
        if options.tools:
            self._mcp.check(settings, "response")
        # Many clients open a call by asking for a response, and that is the time to greet.
        is_plain = options.input is None and options.conversation != "none"
        if is_plain and self._agent.greet(settings):
            return

        def create(entries: list[Entry]) -> None:
            own_input = None if options.input is None else entries
            self._responder.create(self.settings, settings, options, own_input, self._now)

        given = {f"response.input[{at}]": item for at, item in enumerate(options.input or ())}
        self._item_reader.take(given, create, sees=engine.sees, format=settings.audio.input.format)

    def _hear(self, data: bytes, format: AudioFormat) -> None:
        if not self._policy.hears:
            message = "audio: A session with intent=watch takes no sound."
            raise RequestError(ErrorCode.UNSUPPORTED_CONTENT, message, "audio")
        samples = self._audio.record(checked(data, "audio"), format)
        self._queue.send_media(link.Audio(self.id, format, data=samples))
        if self.on_audio:
            self.on_audio(samples, format)

    def _show(self, event: client.VideoAppend, label: str | None, engine: link.EngineInfo) -> None:
        if (event.image is UNSET) == (event.video is UNSET):
            message = "image: Give either an image or a video."
            raise RequestError(ErrorCode.MISSING_PARAMETER, message, "image")
        param = "video" if event.image is UNSET else "image"
        require_sight(engine.sees, param)
        data = inline_bytes(getattr(event, param), param)
        now, ms = self._now, event.timestamp_ms
        if self._first_frame_at is None:
            self._first_frame_at = now - self._frame_ms / 1000
        self._frame_ms = round((now - self._first_frame_at) * 1000)
        frame = Frame(self._frame_ms if ms is None else ms, label)
        kind: link.Shown = "frame" if param == "image" else "clip"
        self._show_frame(data, kind, param, event.event_id, frame)

    def _show_frame(
        self, data: bytes, kind: link.Shown, param: str, event_id: str | None, frame: Frame
    ) -> None:
        self._media.show(
            data, kind, param, event_id, frame, wants_jpeg=bool(self._policy.delegates)
        )

    def _tick(self, tick: events.Tick, watcher: Watcher) -> None:
        frames = {path: inline_bytes(url, path) for path, (url, _) in tick.frames.items()}
        for path, data in frames.items():
            self._show_frame(data, "frame", path, tick.event_id, Frame(tick.frames[path][1]))
        self._queue.after_engine(lambda: watcher.tick(len(frames), tick.query))

    def _watching(self, engine: link.EngineInfo) -> Watcher:
        require_sight(engine.gate is not None, "video")
        assert self._watcher
        return self._watcher

    def _settled(self) -> None:
        self._out.emit(Settled())

    def _cancel_remarks(self) -> None:
        was_active = self._responder.is_active
        self._responder.interrupt("client_cancelled", self._now)
        if self._watcher:
            self._watcher.cancel_remarks()
        self._out.emit(RemarksCancelled(was_active))

    def _commit(self, wants_answer: bool | None) -> None:
        self._out.command(link.Commit(self.id))
        self._queue.after_engine(self._turns.expect_commit(wants_answer))

    def _cleared(self) -> None:
        self._turns.clear()
        self._out.emit(server.AudioCleared())

    def _forget_frames(self) -> None:
        if self._media.newest:
            self._history.camera_note = engine_requests.CAMERA_OFF
        self._forget_pictures(self._media.clear_frames())
        self._responder.drafts.forget_frames()
        self._out.emit(server.VideoCleared())

    def _mark_new_source(self) -> None:
        if self._media.take_restart():
            self._history.camera_note = engine_requests.NEW_SOURCE

    def _forget_pictures(self, lost: list[str]) -> None:
        self._history.forget_pictures(lost)
        if self._watcher:
            self._watcher.forget_pictures(lost)

    def _stop_watching(self) -> None:
        if self._watcher:
            self._watcher.close()
        self._watcher = self._restored_watch = None
