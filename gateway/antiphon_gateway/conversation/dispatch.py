"""Carries out each of a client's inputs, when the inbox gives it its turn."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec import UNSET

from antiphon_gateway.conversation.input import events
from antiphon_gateway.conversation.input.audio_replay import AudioReplayBuffer
from antiphon_gateway.conversation.input.media import Frame, Media
from antiphon_gateway.conversation.input.queue import EventQueue
from antiphon_gateway.conversation.input.turns import Turns
from antiphon_gateway.conversation.items import ItemCommands, ItemReader
from antiphon_gateway.conversation.mcp.tools import McpTools
from antiphon_gateway.conversation.response.responder import Responder
from antiphon_gateway.conversation.state import engine_requests
from antiphon_gateway.conversation.state import settings as rules
from antiphon_gateway.conversation.state.engine_requests import require_language, require_sight
from antiphon_gateway.conversation.state.history import Entry, History
from antiphon_gateway.conversation.state.outbox import Outbox, RemarksCancelled
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.video.controller import VideoCommand, VideoController
from antiphon_gateway.conversation.watch.english.intent import Intent, intent_of
from antiphon_gateway.conversation.watch.watcher import Settled, Watcher
from antiphon_gateway.parsing import checked, inline_bytes
from antiphon_protocol import client_events as client
from antiphon_protocol import link
from antiphon_protocol import server_events as server
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import Session

_TALK = (
    client.AudioAppend
    | client.AudioCommit
    | client.ResponseCreate
    | client.ItemCreate
    | events.FormattedAudio
    | events.EndTurn
)


class Parts:
    def __init__(self, settings: Session, policy: Policy) -> None:
        self.settings = settings
        self.now = 0.0  # an input that has waited for the engine acts at the time of its answer
        self.out = out = Outbox(settings.id)
        self.inbox = EventQueue(out)
        self.history = History(out)
        self.tape = AudioReplayBuffer()
        self.media = Media(out, self.inbox)
        self.intake = ItemReader(self.inbox, self.history, self.media)
        self.mcp = McpTools(out, self.history, policy.mcp_servers)
        self.editor = ItemCommands(out, self.history, self.mcp.calls)
        self.turns = Turns(out, self.history, self.tape)
        self.responder = Responder(out, self.history, self.media, self.turns, self.mcp)
        self.director = VideoController(out, self.inbox, self.media)
        self.turns.on_words = self.director.hear
        self.responder.in_spare_time = policy.in_spare_time
        self.watcher: Watcher | None = None

    def stop_watching(self) -> None:
        if self.watcher:
            self.watcher.close()
        self.watcher = None

    def forget_pictures(self, lost: list[str]) -> None:
        self.history.forget_pictures(lost)
        if self.watcher:
            self.watcher.forget_pictures(lost)


class Dispatcher:
    def __init__(self, parts: Parts, policy: Policy) -> None:
        self._policy = policy
        self._parts, self._id = parts, parts.settings.id
        self._out, self._inbox, self._tape = parts.out, parts.inbox, parts.tape
        self._media, self._intake, self._editor = parts.media, parts.intake, parts.editor
        self._turns, self._responder = parts.turns, parts.responder
        self._mcp, self._director = parts.mcp, parts.director
        self._began: float | None = None  # frames with no time of their own count from here

    def take(self, event: events.Input, engine: link.EngineInfo) -> None:
        heard = self._parts.settings.audio.input.format
        if isinstance(event, _TALK):
            require_language(engine)
        if grant := self._policy.grant:
            grant.check(event)
        match event:
            case client.AudioAppend():
                self._hear(event.audio, heard)
            case _ if isinstance(event, VideoCommand):
                self._director.take(event, engine)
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
                self._in_order(lambda: watcher.ask(event.text, self._parts.now))
            case events.FlushWatch():
                self._in_order(self._parts.watcher.drain if self._parts.watcher else self._settled)
            case events.CancelRemarks():
                self._in_order(self._hush)
            case client.AudioCommit():
                self._commit(None)
            case events.EndTurn():
                self._commit(event.wants_answer(self._parts.settings))
            case client.AudioClear():
                self._out.command(link.Clear(self._id))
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
            case events.Played():
                self._editor.played(event, self._responder.recent_items)
            case client.ResponseCancel():
                self._responder.cancel(event.response_id, self._parts.now)
            case events.BargeIn():
                self._responder.interrupt("client_cancelled", self._parts.now)
            case client.OutputAudioClear():
                self._responder.interrupt("client_cancelled", self._parts.now)
                self._out.emit(
                    server.OutputAudioCleared(next(reversed(self._responder.recent), ""))
                )
            case client.ResponseCreate():
                self._respond(event.response or client.ResponseOptions(), engine)
            case client.SessionUpdate():
                self._in_order(lambda: self._update(rules.from_ga_client(event.session), engine))
            case events.Reconfigure():
                self._in_order(lambda: self._update(event.patch(self._parts.settings), engine))
            case client.VideoClear():
                self._in_order(self._forget_frames)

    def _in_order(self, action: Callable[[], None]) -> None:
        """Act at the place in the audio where the event arrived, however fast the audio came."""
        if self._inbox.engine_is_behind:
            self._inbox.after_engine(action)
        else:
            action()

    def _update(self, patch: dict[str, Any], engine: link.EngineInfo) -> None:
        settings = rules.updated(self._parts.settings, patch)
        self._policy.defaults.fill(settings, patch, self._parts.settings)
        if grant := self._policy.grant:
            settings = grant.confine(settings)
        if patch.get("tools"):
            self._mcp.check(settings, "session")
        listen = engine_requests.listening(settings)
        engine_requests.check_languages(listen.languages, engine)
        if settings.watch:
            require_sight(engine.gate is not None, "session.watch")
        changes_voice = rules.voice_of(settings) != rules.voice_of(self._parts.settings)
        if changes_voice and self._responder.has_spoken:
            param = "session.audio.output.voice"
            message = f"{param}: It cannot change once it has spoken; set it in response.create."
            raise RequestError(ErrorCode.VOICE_LOCKED, message, param)
        self._parts.settings = settings
        if not settings.watch:
            self._parts.stop_watching()
        self._out.command(listen)
        shown = msgspec.to_builtins(settings)
        if settings.watch and intent_of(settings.watch.query or "") is Intent.STOP:
            shown["watch"]["query"] = None  # as it will be, once the watch has read it
        self._out.emit(server.SessionUpdated(shown))
        if patch.get("tools"):
            self._mcp.list_tools(settings)

    def _add(self, previous_id: str | None, entries: list[Entry]) -> None:
        self._editor.add(entries[0], previous_id)
        self._director.hear(entries[0])

    def _respond(self, options: client.ResponseOptions, engine: link.EngineInfo) -> None:
        settings = rules.for_response(self._parts.settings, options)
        if options.tools:
            if grant := self._policy.grant:
                settings = grant.confine(settings, "response")
            self._mcp.check(settings, "response")

        def create(entries: list[Entry]) -> None:
            own_input = None if options.input is None else entries
            self._responder.create(settings, options, own_input, self._parts.now)

        given = {f"response.input[{at}]": item for at, item in enumerate(options.input or ())}
        self._intake.take(given, create, sees=engine.sees, format=settings.audio.input.format)

    def _hear(self, data: bytes, format: AudioFormat) -> None:
        samples = self._tape.record(checked(data, "audio"), format)
        self._inbox.send_media(link.Audio(self._id, format, data=samples))

    def _show(self, event: client.VideoAppend, label: str | None, engine: link.EngineInfo) -> None:
        if (event.image is UNSET) == (event.video is UNSET):
            message = "image: Give either an image or a video."
            raise RequestError(ErrorCode.MISSING_PARAMETER, message, "image")
        param = "video" if event.image is UNSET else "image"
        require_sight(engine.sees, param)
        data = inline_bytes(getattr(event, param), param)
        now, ms = self._parts.now, event.timestamp_ms
        self._began = now if self._began is None else self._began
        sight = Frame(round((now - self._began) * 1000) if ms is None else ms, label)
        kind: link.Shown = "frame" if param == "image" else "clip"
        self._media.show(data, kind, param, event.event_id, sight)

    def _tick(self, tick: events.Tick, watcher: Watcher) -> None:
        frames = {path: inline_bytes(url, path) for path, (url, _) in tick.frames.items()}
        for path, data in frames.items():
            self._media.show(data, "frame", path, tick.event_id, Frame(tick.frames[path][1]))
        self._inbox.after_engine(lambda: watcher.tick(len(frames), tick.query))

    def _watching(self, engine: link.EngineInfo) -> Watcher:
        require_sight(engine.gate is not None, "video")
        assert self._parts.watcher
        return self._parts.watcher

    def _settled(self) -> None:
        self._out.emit(Settled())

    def _hush(self) -> None:
        was_active = self._responder.is_active
        self._responder.interrupt("client_cancelled", self._parts.now)
        if self._parts.watcher:
            self._parts.watcher.hush()
        self._out.emit(RemarksCancelled(was_active))

    def _commit(self, wants_answer: bool | None) -> None:
        self._out.command(link.Commit(self._id))
        self._inbox.after_engine(self._turns.expect_commit(wants_answer))

    def _cleared(self) -> None:
        self._turns.clear()
        self._out.emit(server.AudioCleared())

    def _forget_frames(self) -> None:
        self._parts.forget_pictures(self._media.clear_frames())
        self._responder.drafts.forget_frames()
        self._out.emit(server.VideoCleared())
