"""Decides when responses start and stop: one in the conversation, and a few beside it."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from antiphon_gateway.conversation.input.media import Media
from antiphon_gateway.conversation.input.turns import Turns
from antiphon_gateway.conversation.mcp.tools import McpTools
from antiphon_gateway.conversation.response.active import ActiveResponse, GenerationJob
from antiphon_gateway.conversation.response.compaction import Compactor
from antiphon_gateway.conversation.response.drafts import Drafts
from antiphon_gateway.conversation.response.idle_timer import IdleTimer
from antiphon_gateway.conversation.response.resumption import Resumption, resumption_of
from antiphon_gateway.conversation.state import engine_requests
from antiphon_gateway.conversation.state.engine_requests import cannot_fit, context_of, frame_host
from antiphon_gateway.conversation.state.history import ContextWindow, Entry, History
from antiphon_gateway.conversation.state.outbox import Outbox, StayedSilent
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.state.response_events import ResponseEvents
from antiphon_protocol import limits, link
from antiphon_protocol.client_events import ResponseOptions
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import Session

# It sees a user's turn before that is answered, and may put the answer off by returning False.
_Adviser = Callable[[Entry], bool]


class ResponderState(Struct):
    has_spoken: bool
    token_bytes: Annotated[float, Meta(ge=0, le=1e12)]
    is_summarising: bool


class Responder:
    def __init__(
        self,
        out: Outbox,
        history: History,
        media: Media,
        turns: Turns,
        mcp: McpTools,
        policy: Policy,
    ) -> None:
        self._out, self._history, self._media, self._turns = out, history, media, turns
        self._compactor, self._mcp = Compactor(out, history.window), mcp
        self._active: ActiveResponse | None = None
        self._asides: list[ActiveResponse] = []
        # The conversation's latest response; and that same one, if a sound has stopped it.
        self._latest: ActiveResponse | None = None
        self._stopped: ActiveResponse | None = None
        self.drafts = Drafts(out, history, media, turns)
        self.idle = IdleTimer()
        self.recent: deque[str] = deque(maxlen=64)  # the ids of responses
        self.recent_items: deque[str] = deque(maxlen=64)  # of the conversation's responses
        self.has_spoken = False
        self._has_replied = False  # since the compactor was last told
        self._policy = policy
        self._keeps_history = True  # and so has a next turn to prepare for

    @property
    def is_active(self) -> bool:
        return self._active is not None

    @property
    def latest_id(self) -> str | None:
        return self._latest.reply.id if self._latest else None

    @property
    def has_responses(self) -> bool:
        return bool(self._responses)

    @property
    def owes_credit(self) -> bool:
        return any(response.owes_credit for response in self._responses)

    @property
    def floor_is_free(self) -> bool:
        """Says whether nobody has the floor, leaving aside a reply that may still be playing."""
        history = self._history
        waits = history.awaits_transcript or history.awaits_output
        return not (self._active or self._turns.has_floor or waits)

    @property
    def pictures_in_use(self) -> list[str | None]:
        shown = (
            picture
            for response in self._responses
            for entry in response.sources
            for picture in entry.shown
        )
        return [
            *self.drafts.frames,
            *shown,
            *(response.job.frame for response in self._responses if response.job),
        ]

    @property
    def _responses(self) -> list[ActiveResponse]:
        return [self._active, *self._asides] if self._active else list(self._asides)

    @property
    def _compactors(self) -> list[Compactor]:
        return [
            self._compactor,
            *(response.own_compactor for response in self._responses if response.own_compactor),
        ]

    def state(self) -> ResponderState:
        compactor = self._compactor
        return ResponderState(self.has_spoken, compactor.token_bytes, compactor.is_busy)

    def restore(self, state: ResponderState) -> None:
        """Goes on from a snapshot. A summary that was being written is begun again."""
        self.has_spoken, self._compactor.token_bytes = state.has_spoken, state.token_bytes
        self._has_replied = state.is_summarising

    def attach(self, engine: link.EngineInfo) -> None:
        self._compactor.attach(engine)
        self._keeps_history = self._policy.converses and not engine.only_draws

    def create(
        self,
        session: Session,
        settings: Session,
        options: ResponseOptions,
        given: list[Entry] | None,
        now: float,
    ) -> None:
        """Opens the response that a client asks for. `settings` are the session's with its own."""
        aside = options.conversation == "none"
        if aside and len(self._asides) >= limits.OUT_OF_BAND_RESPONSES:
            message = f"{limits.OUT_OF_BAND_RESPONSES} out-of-band responses are already running."
            raise RequestError(ErrorCode.RATE_LIMITED, message)
        if not aside:
            self.drop_remark(now)  # the client could not know that it would be in the way
            if self._active and (self._active.resumption or self._active.is_follow_up):
                self.interrupt("client_cancelled", now)
        if self._active and not aside:
            message = f"The conversation already has an active response: {self._active.reply.id}."
            raise RequestError(ErrorCode.RESPONSE_ACTIVE, message)
        direction = ""
        if options.instructions and not aside and given is None:
            # Some clients repeat the session's instructions before their own.
            own = settings.instructions.removeprefix(session.instructions)
            direction = settings.instructions if own[:1].isalnum() else own.strip()
            settings = msgspec.structs.replace(settings, instructions=session.instructions)
        response = self._open(settings, options.metadata, given, aside=aside)
        response.direction = direction
        response.own_settings = (
            aside or options.instructions is not None or options.tools is not None
        )
        if options.tools:
            response.own_tools = True
            self._mcp.list_tools(settings)

    def remark(
        self, settings: Session, given: list[Entry], frame: str | None, metadata: dict[str, str]
    ) -> ActiveResponse:
        """Speaks unasked, from an input of its own. The floor must be free."""
        response = self._open(settings, metadata, given)
        response.reply.unprompted = True
        response.reply.frame = None if frame in self._history.shown else frame
        return response

    def say(self, settings: Session, text: str, metadata: dict[str, str]) -> None:
        """Speaks set words, as a reply of which nothing has been heard yet."""
        settings = msgspec.structs.replace(settings, tool_choice="none", max_output_tokens="inf")
        self._open(settings, metadata).resumption = Resumption([], text)

    def follow_up(self, settings: Session) -> str:
        """Opens a response that gives way to any that a client asks for. Returns its id."""
        response = self._open(settings)
        response.is_follow_up = True
        return response.reply.id

    def has_read(self, entry: Entry) -> bool:
        return self._latest is not None and entry in self._latest.sources

    def drop_remark(self, now: float) -> None:
        if self._active and self._active.reply.unprompted:
            self._active.gave_way = True
            self.interrupt("client_cancelled", now)

    def cancel(self, response_id: str | None, now: float) -> None:
        named = (response for response in self._responses if response.reply.id == response_id)
        if response := (self._active if response_id is None else next(named, None)):
            response.cancel("client_cancelled", now)
            self._sweep()
        elif response_id is None or response_id in self.recent:
            message = "Cancellation failed: no response is active."
            raise RequestError(ErrorCode.CANCEL_NOT_ACTIVE, message)
        else:
            message = f"Cancellation failed: there is no response {response_id!r}."
            raise RequestError(ErrorCode.CANCEL_NOT_FOUND, message, "response_id")

    def interrupt(self, reason: str, now: float) -> None:
        """Cancels the conversation's response, and keeps of it only what has been heard."""
        if self._active:
            self._active.cancel(reason, now)
        for playback in self._history.playbacks:
            playback.interrupt(now)
        self._sweep()

    def speech_began(self, settings: Session, now: float) -> None:
        """Lets the user's speech interrupt the reply, if the session allows that."""
        self.drafts.speech_began()
        vad, active = settings.audio.input.turn_detection, self._active
        if vad and vad.interrupt_response:
            if active or self._history.seconds_to_play(now):
                self._stopped = self._latest
            self.interrupt("turn_detected", now)
            # If this is only a cough, a question of whose answer nothing was heard still stands.
            if active and not active.reply.was_heard:
                self._turns.owe_again(active.answers)
                active.gave_way = True

    def close(self, now: float) -> None:
        for response in self._responses:
            response.cancel("client_cancelled", now)
        self._active = self._latest = self._stopped = None
        self._asides = []

    def engine_lost(self) -> None:
        self.drafts.engine_lost()
        for compactor in self._compactors:
            compactor.engine_lost()
        for response in self._responses:
            if response.job:  # one that only awaits a transcript has lost nothing
                response.fail(ErrorCode.ENGINE_UNAVAILABLE, "The engine stopped.")
        self._asides = [response for response in self._asides if not response.ended]
        if self._active and self._active.ended:
            self._active = None

    def output_written(self) -> None:
        for response in self._responses:
            response.return_credit()

    def settle(self, settings: Session, now: float, advise: _Adviser) -> None:
        """Starts or stops whatever the present state calls for."""
        turns, vad = self._turns, settings.audio.input.turn_detection
        waiting = self._history.awaits_transcript
        if not (waiting or self._active or (turns.speaking and vad and vad.interrupt_response)):
            self._answer_turns(settings)
        self._tend_compactor(settings)
        while not waiting and (
            response := next((r for r in self._responses if self._can_start(r, advise)), None)
        ):
            if response.overflow:
                self._make_room(response, *response.overflow, settings)
            else:
                self._start(response, now)
            self._sweep()
        self._tend_compactor(settings)
        self.drafts.due = None
        if not (waiting or self._active) and settings.type == "realtime" and self._keeps_history:
            offered = self._mcp.offer(settings).settings
            if not (turns.has_floor or self.drafts.has_draft):
                self._compactor.prepare(offered)
            self.drafts.prepare(offered, self._compactor.model_tokens, now)
        busy = waiting or turns.speaking or self._active is not None or self._history.awaits_output
        self.idle.update(settings, now, busy=busy, playing=self._history.seconds_to_play(now))

    def _tend_compactor(self, settings: Session) -> None:
        if self._has_replied:
            self._has_replied = False
            self._compactor.after_reply(self._mcp.offer(settings).settings)
        for compactor in self._compactors:
            compactor.advance()

    def _deliver(self, response: ActiveResponse, report: link.JobEvent, now: float) -> None:
        response.deliver(report, now)
        self.has_spoken |= response.reply.has_sound
        if response.ended:
            self._sweep()

    def _can_start(self, response: ActiveResponse, advise: _Adviser) -> bool:
        if response.awaited and response.awaited.is_busy:
            return False
        # An agent's caller may not be told when its tools have been listed, so it cannot wait.
        needs_tools = response.own_tools or bool(
            response.reply.settings.prompt and response.answers_history
        )
        if self._mcp.holds_up(response.reply.settings, own_tools=needs_tools):
            return False
        if response.job or not response.answers_history or response is not self._active:
            return response.job is None
        entries = response.entries
        return not entries or entries[-1].role != "user" or advise(entries[-1])

    def _answer_turns(self, settings: Session) -> None:
        owed, heard = self._turns.take_unanswered(), self._turns.last_heard
        if any(entry.text and entry in self._history for entry in owed):
            response = self._open(settings)
            response.heard, response.answers = heard, owed
        elif owed and heard and heard.failure:
            self._open(settings).fail(ErrorCode.ENGINE_ERROR, heard.failure)
            self._sweep()
        elif self._turns.last_committed in owed:
            self._out.emit(StayedSilent())
        elif owed and self._stopped and not self._stopped.own_input:
            self._resume(self._stopped, settings)

    def _resume(self, stopped: ActiveResponse, session: Session) -> None:
        """Goes on with a reply, now that the sound that stopped it has proved to have no words."""
        reply, self._stopped = stopped.reply, None
        script = stopped.job.request.script if stopped.job else None
        if rest := resumption_of(reply, stopped.resumption, script, self._history.live):
            audio = msgspec.structs.replace(session.audio, output=reply.settings.audio.output)
            response = self._open(msgspec.structs.replace(reply.settings, audio=audio))
            response.resumption, response.direction = rest, stopped.direction
            response.own_settings = stopped.own_settings
            response.sources = [each for each in stopped.sources if each not in rest.heard]
            for entry in rest.heard:
                entry.resumed = True

    def _open(
        self,
        settings: Session,
        metadata: dict[str, str] | None = None,
        given: list[Entry] | None = None,
        *,
        aside: bool = False,
    ) -> ActiveResponse:
        history = self._history if self._keeps_history and not aside else None
        reply = ResponseEvents(self._out, history, settings, metadata)
        sources = list(self._history.live) if given is None else given
        response = ActiveResponse(
            self._out, self._history, self._mcp.calls, reply, sources, own_input=given is not None
        )
        if given is None and self._history.window.notes:
            response.retired = set(self._history.entries).difference(sources)
        self.recent.append(reply.id)
        if aside:
            self._asides.append(response)
        else:
            self._active, response.answers = response, self._turns.take_unanswered()
            self._latest, self._stopped = response, None
            self.recent_items.append(reply.first_item_id)
        return response

    def _start(self, response: ActiveResponse, now: float) -> None:
        offer = self._mcp.offer(response.reply.settings)
        settings, entries, response.routes = offer.settings, response.entries, offer.routes
        if cause := engine_requests.unmet_tool_choice(settings):
            response.fail(ErrorCode.INVALID_TOOL_CHOICE, cause)
            return
        if response.awaited and (cause := response.awaited.failure):
            message = f"The context is too long for the model, and its summary failed. {cause}"
            response.fail(ErrorCode.CONTEXT_TOO_LONG, message)
            return
        frame = self.drafts.frame_for_turn() if response.heard else self._media.newest_frame
        if not response.answers_history or (entries and entries[-1].use):
            frame = None  # the answer is to that input, or begun, or about that tool's output
        context = context_of(settings.instructions, response.summary, entries, frame)
        request = engine_requests.request(settings, context, self._turns.language)
        if response.direction:
            context = engine_requests.directed(context, response.direction)
            request = msgspec.structs.replace(request, context=context, as_prose=False)
        if response.resumption:
            request = response.resumption.applied(request)
        elif response is self._active and entries and entries[-1].script is not None:
            request = msgspec.structs.replace(request, context=(), script=entries[-1].script)
            frame = None
        elif response.reply.unprompted:
            request = msgspec.structs.replace(
                request, opening=entries[-1].opening, by_vision_model=True
            )
        response.awaited, response.basis = None, (list(entries), response.summary)
        if cannot_fit(request.context, self._compactor.model_tokens):
            response.overflow = request, "The prompt is far longer than the model takes."
            return
        deliver = partial(self._deliver, response)
        if response.own_input or response is not self._active:
            if self._policy.in_spare_time:
                job_id = self._out.start_job(deliver, link.Generate, request, None, True, "request")
            else:
                job_id = self._out.start_job(deliver, link.Generate, request, aside=True)
            response.job = GenerationJob(job_id, request, frame)
            return
        response.job = job = self.drafts.take(request, frame)
        self._out.hand_over(job.id, deliver)
        if frame and not any(frame in entry.shown for entry in entries):
            if host := frame_host(entries):
                self._history.show(host, frame)
            else:
                response.reply.frame = frame
        for report, arrived in job.held:
            response.deliver(report, now, held=now - arrived)
        job.held.clear()

    def _make_room(
        self, response: ActiveResponse, refused: link.Request, cause: str, session: Session
    ) -> None:
        """Has a response that does not fit wait for a summary, or else fails it."""
        response.overflow, entries, compactor = (
            None,
            response.entries,
            response.own_compactor or self._compactor,
        )
        if response.basis != (entries, response.summary):
            return  # the context has changed since, so it is tried again as it is now
        settings = self._mcp.offer(response.reply.settings).settings
        if settings.truncation == "disabled":
            response.fail(ErrorCode.CONTEXT_TOO_LONG, cause)
            return
        is_apart = response.own_input or response.own_settings
        if not compactor.too_long(entries, response.summary, refused):
            if not (response.own_input or response.own_compactor) and compactor.make_room(
                self._mcp.offer(session).settings, None if is_apart else refused
            ):
                response.awaited = compactor
            elif is_apart:
                notes = () if response.own_input else compactor.window.notes
                response.own_compactor = response.own_compactor or compactor.fork(
                    ContextWindow(entries, notes)
                )
                if response.own_compactor.make_room(settings, refused):
                    response.awaited = response.own_compactor
        if response.awaited:
            return
        largest = [] if response.own_input else compactor.largest(entries, refused)
        if response.own_settings:  # its own instructions or tools may be what is too long
            own = len(settings.instructions + response.direction) + len(str(settings.tools))
            largest = [entry for entry in largest if entry.size > own]
        for entry in largest:
            entry.too_long = True
        if largest:
            named = ", ".join(entry.id for entry in largest[:8])
            cause += f" Later responses go on without the full text of these items: {named}."
        response.fail(ErrorCode.CONTEXT_TOO_LONG, cause)

    def _sweep(self) -> None:
        """Lets go of the responses that have ended."""
        self.has_spoken = self.has_spoken or any(
            response.reply.has_sound for response in self._responses
        )
        if any(response.ended for response in self._asides) and self._history.has_unread_evictions:
            # Otherwise a client that asks only out of band would fill the history.
            self._has_replied = True
        self._asides = [response for response in self._asides if not response.ended]
        if (response := self._active) and response.ended:
            self._active = None
            self.idle.replied()
            reply = response.reply
            if response.job and reply.prompt.tokens and response.answers_history:
                self._compactor.count(response.job.request, reply.prompt.tokens)
            self._has_replied = self._has_replied or reply.unprompted or not response.own_input
