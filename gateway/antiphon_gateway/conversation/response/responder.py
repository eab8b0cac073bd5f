"""Decides when responses start and stop: one in the conversation, and a few beside it."""

from collections import deque
from collections.abc import Callable

import msgspec

from antiphon_gateway.conversation.input.media import Media
from antiphon_gateway.conversation.input.turns import Turns
from antiphon_gateway.conversation.mcp.tools import McpTools
from antiphon_gateway.conversation.response.active import ActiveResponse, GenerationJob
from antiphon_gateway.conversation.response.compaction import Compactor
from antiphon_gateway.conversation.response.drafts import Drafts
from antiphon_gateway.conversation.state import engine_requests
from antiphon_gateway.conversation.state.context import cannot_fit, context_of, frame_host
from antiphon_gateway.conversation.state.history import ContextWindow, Entry, History
from antiphon_gateway.conversation.state.outbox import Outbox, StayedSilent
from antiphon_gateway.conversation.state.response_events import ResponseEvents
from antiphon_protocol import limits, link
from antiphon_protocol.client_events import ResponseOptions
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import ServerVad, Session


class IdleTimer:
    def __init__(self) -> None:
        self._replied = False
        self._quiet_since: float | None = None
        self.due: float | None = None

    def update(self, settings: Session, now: float, *, busy: bool, playing: float) -> None:
        """`busy` while anyone has the floor; `playing` is the seconds of reply still to come."""
        if busy:
            self._quiet_since = None
        elif self._replied and (self._quiet_since is None or playing):
            self._quiet_since = now + playing
        elif self._quiet_since is not None:
            self._quiet_since = min(self._quiet_since, now)  # the client cut the reply short
        vad = settings.audio.input.turn_detection
        timeout_ms = vad.idle_timeout_ms if isinstance(vad, ServerVad) else None
        armed = timeout_ms is not None and self._quiet_since is not None
        self.due = (self._quiet_since or 0) + (timeout_ms or 0) / 1000 if armed else None

    def replied(self) -> None:
        self._replied, self._quiet_since = True, None

    def fire(self, now: float) -> int:
        """How many milliseconds the silence lasted. It will not fire again until a reply."""
        quiet_ms = round((now - (self._quiet_since or 0)) * 1000)
        self._replied, self._quiet_since, self.due = False, None, None
        return quiet_ms


class Responder:
    def __init__(
        self, out: Outbox, history: History, media: Media, turns: Turns, mcp: McpTools
    ) -> None:
        self._out, self._history, self._media, self._turns = out, history, media, turns
        self._memory, self._mcp = Compactor(out, history.window), mcp
        self._active: ActiveResponse | None = None
        self._asides: list[ActiveResponse] = []
        self.drafts = Drafts(out, history, media, turns)
        self.idle = IdleTimer()
        self.recent: deque[str] = deque(maxlen=64)  # the ids of responses
        self.recent_items: deque[str] = deque(maxlen=64)  # of the conversation's responses
        self.has_spoken = False
        self._has_replied = False  # since the memory was last told
        self.keeps_remarks = True  # in the history, and so has a next turn to prepare for
        self.in_spare_time = False
        # Sees a user's turn before it is answered, and may put that off by returning False.
        self.adviser: Callable[[Entry], bool] = lambda _: True

    @property
    def is_active(self) -> bool:
        return self._active is not None

    @property
    def has_runs(self) -> bool:
        return bool(self._runs)

    @property
    def owes_credit(self) -> bool:
        return any(run.owes_credit for run in self._runs)

    @property
    def floor_is_free(self) -> bool:
        """But for a reply that may still be playing."""
        history = self._history
        waits = history.awaits_transcript or history.awaits_output
        return not (self._active or self._turns.has_floor or waits)

    @property
    def pictures_in_use(self) -> list[str | None]:
        shown = (picture for run in self._runs for entry in run.sources for picture in entry.shown)
        return [*self.drafts.frames, *shown, *(run.job.frame for run in self._runs if run.job)]

    @property
    def _runs(self) -> list[ActiveResponse]:
        return [self._active, *self._asides] if self._active else list(self._asides)

    @property
    def _memories(self) -> list[Compactor]:
        return [self._memory, *(run.own_memory for run in self._runs if run.own_memory)]

    def attach(self, engine: link.EngineInfo) -> None:
        self._memory.attach(engine)

    def create(
        self, settings: Session, options: ResponseOptions, given: list[Entry] | None, now: float
    ) -> None:
        aside = options.conversation == "none"
        if aside and len(self._asides) >= limits.OUT_OF_BAND_RESPONSES:
            message = f"{limits.OUT_OF_BAND_RESPONSES} out-of-band responses are already running."
            raise RequestError(ErrorCode.RATE_LIMITED, message)
        if not aside:
            self.drop_remark(now)  # the client could not know that it would be in the way
        if self._active and not aside:
            message = f"The conversation already has an active response: {self._active.reply.id}."
            raise RequestError(ErrorCode.RESPONSE_ACTIVE, message)
        run = self._open(settings, options.metadata, given, aside=aside)
        run.own_settings = aside or options.instructions is not None or options.tools is not None
        if options.tools:
            run.own_tools = True
            self._mcp.list_tools(settings)

    def remark(
        self, settings: Session, given: list[Entry], frame: str | None, metadata: dict[str, str]
    ) -> ActiveResponse:
        """Speak unasked, from an input of its own. The floor must be free."""
        run = self._open(settings, metadata, given)
        run.reply.unprompted = True
        run.reply.frame = None if frame in self._history.shown else frame
        return run

    def drop_remark(self, now: float) -> None:
        if self._active and self._active.reply.unprompted:
            self._active.gave_way = True
            self.interrupt("client_cancelled", now)

    def cancel(self, response_id: str | None, now: float) -> None:
        named = (run for run in self._runs if run.reply.id == response_id)
        if run := (self._active if response_id is None else next(named, None)):
            run.cancel("client_cancelled", now)
            self._sweep()
        elif response_id is None or response_id in self.recent:
            message = "Cancellation failed: no response is active."
            raise RequestError(ErrorCode.CANCEL_NOT_ACTIVE, message)
        else:
            message = f"Cancellation failed: there is no response {response_id!r}."
            raise RequestError(ErrorCode.CANCEL_NOT_FOUND, message, "response_id")

    def interrupt(self, reason: str, now: float) -> None:
        """End the conversation's response, and keep of it only what has been heard."""
        if self._active:
            self._active.cancel(reason, now)
        for playback in self._history.playbacks:
            playback.interrupt(now)
        self._sweep()

    def speech_began(self, settings: Session, now: float) -> None:
        self.drafts.speech_began()
        vad, active = settings.audio.input.turn_detection, self._active
        if vad and vad.interrupt_response:
            self.interrupt("turn_detected", now)
            # If this is only a cough, a question of whose answer nothing was heard still stands.
            if active and not active.reply.was_heard:
                self._turns.unanswered += active.answers
                active.gave_way = True

    def close(self, now: float) -> None:
        for run in self._runs:
            run.cancel("client_cancelled", now)
        self._active, self._asides = None, []

    def engine_lost(self) -> None:
        self.drafts.engine_lost()
        for memory in self._memories:
            memory.engine_lost()
        for run in self._runs:
            if run.job:  # one that only awaits a transcript has lost nothing
                run.fail(ErrorCode.ENGINE_UNAVAILABLE, "The engine stopped.")
        self._asides = [run for run in self._asides if not run.ended]
        if self._active and self._active.ended:
            self._active = None

    def output_written(self) -> None:
        for run in self._runs:
            run.return_credit()

    def handle(self, report: link.JobEvent, now: float) -> None:
        """Output of a job that has been given up is dropped here."""
        for run in self._runs:
            if run.job and run.job.id == report.job:
                run.deliver(report, now)
                self.has_spoken |= run.reply.has_sound
                if run.ended:
                    self._sweep()
                return
        if not any(memory.handle(report) for memory in self._memories):
            self.drafts.handle(report, now)

    def settle(self, settings: Session, now: float) -> None:
        """Start or stop whatever the present state calls for."""
        turns, vad = self._turns, settings.audio.input.turn_detection
        waiting = self._history.awaits_transcript
        if not (waiting or self._active or (turns.speaking and vad and vad.interrupt_response)):
            self._answer_turns(settings)
        self._tend_memory(settings)
        while not waiting and (run := next(filter(self._can_start, self._runs), None)):
            if run.overflow:
                self._make_room(run, *run.overflow, settings)
            else:
                self._start(run, now)
            self._sweep()
        self._tend_memory(settings)
        self.drafts.due = None
        if not (waiting or self._active) and settings.type == "realtime" and self.keeps_remarks:
            offered = self._mcp.offer(settings).settings
            if not (turns.has_floor or self.drafts.has_draft):
                self._memory.prepare(offered)
            self.drafts.prepare(offered, self._memory.model_tokens, now)
        busy = waiting or turns.speaking or self._active is not None or self._history.awaits_output
        self.idle.update(settings, now, busy=busy, playing=self._history.seconds_to_play(now))

    def _tend_memory(self, settings: Session) -> None:
        if self._has_replied:
            self._has_replied = False
            self._memory.after_reply(self._mcp.offer(settings).settings)
        for memory in self._memories:
            memory.advance()

    def _can_start(self, run: ActiveResponse) -> bool:
        if run.awaited and run.awaited.is_busy:
            return False
        if self._mcp.holds_up(run.reply.settings, own_tools=run.own_tools):
            return False
        if run.job or run.own_input or run is not self._active:
            return run.job is None
        entries = run.entries
        return not entries or entries[-1].role != "user" or self.adviser(entries[-1])

    def _answer_turns(self, settings: Session) -> None:
        owed, heard = self._turns.unanswered, self._turns.last_heard
        if any(entry.text and entry in self._history for entry in owed):
            self._open(settings).heard = heard
        elif owed and heard and heard.failure:
            self._open(settings).fail(ErrorCode.ENGINE_ERROR, heard.failure)
            self._sweep()
        elif self._turns.last_committed in owed:
            self._out.emit(StayedSilent())
        owed.clear()

    def _open(
        self,
        settings: Session,
        metadata: dict[str, str] | None = None,
        given: list[Entry] | None = None,
        *,
        aside: bool = False,
    ) -> ActiveResponse:
        history = self._history if self.keeps_remarks and not aside else None
        reply = ResponseEvents(self._out, history, settings, metadata)
        sources = list(self._history.live) if given is None else given
        run = ActiveResponse(
            self._out, self._history, self._mcp.calls, reply, sources, own_input=given is not None
        )
        self.recent.append(reply.id)
        if aside:
            self._asides.append(run)
        else:
            self._active, run.answers = run, list(self._turns.unanswered)
            self._turns.unanswered.clear()
            self.recent_items.append(reply.first_item_id)
        return run

    def _start(self, run: ActiveResponse, now: float) -> None:
        offer = self._mcp.offer(run.reply.settings)
        settings, entries, run.routes = offer.settings, run.entries, offer.routes
        if cause := engine_requests.unmet_tool_choice(settings):
            run.fail(ErrorCode.INVALID_TOOL_CHOICE, cause)
            return
        if run.awaited and (cause := run.awaited.failure):
            message = f"The context is too long for the model, and its summary failed. {cause}"
            run.fail(ErrorCode.CONTEXT_TOO_LONG, message)
            return
        frame = self.drafts.frame_for_turn() if run.heard else self._media.newest_frame
        if run.own_input or (entries and entries[-1].use):
            frame = None  # the answer is to that input, or about that tool's output
        context = context_of(settings.instructions, run.summary, entries, frame)
        request = engine_requests.request(settings, context, self._turns.language)
        if run is self._active and entries and entries[-1].script is not None:
            request = msgspec.structs.replace(request, context=(), script=entries[-1].script)
            frame = None
        elif run.reply.unprompted:
            request = msgspec.structs.replace(request, opening=entries[-1].opening)
        run.awaited = None
        if cannot_fit(request.context, self._memory.model_tokens):
            run.overflow = request, "The prompt is far longer than the model takes."
            return
        if run.own_input or run is not self._active:
            run.job = GenerationJob(self._out.new_job(), request, frame)
            order = link.Generate(self._out.session, run.job.id, request, aside=True)
            if self.in_spare_time:
                order.due_ms, order.purpose = None, "request"
            self._out.command(order)
            return
        run.job = job = self.drafts.take(request, frame)
        if frame and not any(frame in entry.shown for entry in entries):
            if host := frame_host(entries):
                self._history.show(host, frame)
            else:
                run.reply.frame = frame
        for report, arrived in job.held:
            run.deliver(report, now, held=now - arrived)
        job.held.clear()

    def _make_room(
        self, run: ActiveResponse, refused: link.Request, cause: str, session: Session
    ) -> None:
        """Have a response that does not fit wait for a summary, or else fail it."""
        run.overflow, entries, memory = None, run.entries, run.own_memory or self._memory
        settings = self._mcp.offer(run.reply.settings).settings
        if settings.truncation == "disabled":
            run.fail(ErrorCode.CONTEXT_TOO_LONG, cause)
            return
        is_apart = run.own_input or run.own_settings
        if not memory.too_long(entries, run.summary, refused):
            if not (run.own_input or run.own_memory) and memory.make_room(
                self._mcp.offer(session).settings, None if is_apart else refused
            ):
                run.awaited = memory
            elif is_apart:
                notes = () if run.own_input else memory.window.notes
                run.own_memory = run.own_memory or memory.fork(ContextWindow(entries, notes))
                if run.own_memory.make_room(settings, refused):
                    run.awaited = run.own_memory
        if run.awaited:
            return
        largest = [] if run.own_input else memory.largest(entries, refused)
        if run.own_settings:  # its own instructions may be what is too long
            largest = [entry for entry in largest if entry.size > len(settings.instructions)]
        for entry in largest:
            entry.too_long = True
        if largest:
            named = ", ".join(entry.id for entry in largest[:8])
            cause += f" Later responses will have only a summary of the longest items: {named}."
        run.fail(ErrorCode.CONTEXT_TOO_LONG, cause)

    def _sweep(self) -> None:
        """Let go of the responses that have ended."""
        self.has_spoken = self.has_spoken or any(run.reply.has_sound for run in self._runs)
        self._asides = [run for run in self._asides if not run.ended]
        if (run := self._active) and run.ended:
            self._active = None
            self.idle.replied()
            reply = run.reply
            if run.job and reply.prompt.tokens and not run.own_input:
                self._memory.count(run.job.request, reply.prompt.tokens)
            self._has_replied = self._has_replied or reply.unprompted or not run.own_input
