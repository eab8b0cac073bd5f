"""Connects the parts of a watch."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from antiphon_gateway.conversation.input.media import Frame, Media
from antiphon_gateway.conversation.response.active import ActiveResponse
from antiphon_gateway.conversation.response.responder import Responder
from antiphon_gateway.conversation.state.history import Entry, History, unsaid
from antiphon_gateway.conversation.state.outbox import Notice, Outbox
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.watch.alerts import AlertPolicy, Commentary
from antiphon_gateway.conversation.watch.captioner import FrameCaptioner
from antiphon_gateway.conversation.watch.delegation import DelegationOutcome, Delegations
from antiphon_gateway.conversation.watch.dialogue import WatchDialogue
from antiphon_gateway.conversation.watch.gate_job import Finding, GateJob
from antiphon_gateway.conversation.watch.memory import (
    QUERY_HEADER,
    MemoryState,
    SceneMemory,
    as_prompt,
)
from antiphon_gateway.conversation.watch.remarks import Remark, RemarkQueue
from antiphon_gateway.conversation.watch.requests import RequestsState, StandingRequests
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.server_events import Error, ErrorDetail, WatchMemory
from antiphon_protocol.session import Session, Watch, WatchRequest

NARRATES = "watch_narrates"  # a key of a session's extras: it begins with a request for any change
_DAY_MS = 86_400_000
_BLIND_SECONDS, _BLIND_FRAMES = 10.0, 4  # both must pass with no frame
_BLIND = "I can't watch any more, since the camera's pictures have stopped."


@dataclass(frozen=True)
class Settled(Notice):
    """The watch has nothing left to judge or to say."""

    chunk_index: int = 1
    frame_index: int = 0
    memory: WatchMemory = field(default_factory=lambda: WatchMemory("", []))


@dataclass
class WatchState:
    requests: RequestsState
    commentary: Commentary
    origin_ms: float | None
    memory: MemoryState


@dataclass
class _Tick:
    frames: list[Frame]
    undo: Callable[[], None]
    before: tuple[RequestsState, Commentary, str | None]
    failed: bool = False


class Watcher:
    """Any call with a camera has one. Without `session.watch`, it only waits for a request."""

    def __init__(
        self,
        out: Outbox,
        history: History,
        media: Media,
        responder: Responder,
        policy: Policy,
        engine: link.EngineInfo,
        settings: Session,
    ) -> None:
        assert engine.gate
        self._out, self._history, self._media = out, history, media
        self._policy, options = policy, policy.options
        self._scene_memory = memory = SceneMemory(
            options.chunk_frames, takes_notes=not options.no_memory
        )
        self._captioner = FrameCaptioner(out, memory, engine)
        self._delegations = Delegations(out, policy, self._delegation_reported)
        self._gate_job = GateJob(out, engine.gate, self._found, judges_all=policy.in_ticks)
        self._requests = StandingRequests(out, self._requests_changed)
        self._alerts = AlertPolicy(out, policy, self._gate_job, self._requests)
        self._dialogue = WatchDialogue(
            out, media, self._requests, memory, self._captioner, self._delegations
        )
        self._remarks = RemarkQueue(out, history, responder, options.max_tokens)
        self._origin_ms: float | None = None
        self._tick: _Tick | None = None
        self._flushing = self._has_new_request = self._was_busy = False
        self._frame_at: float | None = None
        self._blind_at: float | None = None
        self._patience = 0.0  # known from the second frame on
        media.rewind()
        if not settings.watch:
            self._dialogue.pass_over(history)
        if settings.extras.get(NARRATES) and not engine.gate.trained:
            self._requests.add(
                WatchRequest(id="changes", query="Describe what happens."), link.Rule()
            )

    @property
    def due(self) -> float | None:
        blind_at = self._blind_at if self._is_idle else None
        return min(
            filter(None, [self._remarks.due, self._captioner.retry_at, blind_at]), default=None
        )

    @property
    def pictures(self) -> list[str | None]:
        frames = [*self._media.arrived, *(self._tick.frames if self._tick else ())]
        held = [each.picture for each in (*frames, *self._scene_memory.unwritten)]
        return [*held, *self._gate_job.pictures, *self._remarks.pictures]

    def state(self) -> WatchState:
        """A thing that lasts is not told of again after a restore, unless its remark was lost."""
        requests, commentary = copy.deepcopy((self._requests.state, self._alerts.commentary))
        for remark in self._remarks.untold:
            commentary, request = Commentary(), requests.standing.get(remark.request_id or "")
            for trigger in request.triggers if request else ():
                trigger.has_fired = trigger.has_fired and trigger.met_at is None
        return WatchState(requests, commentary, self._origin_ms, self._scene_memory.state())

    def restore(self, state: WatchState) -> None:
        self._requests.state, self._origin_ms = state.requests, state.origin_ms
        self._scene_memory.restore(state.memory)
        self._dialogue.pass_over(self._history)
        if state.requests.standing:
            self._requests_changed()
        self._alerts.commentary = state.commentary

    def attach(self, engine: link.EngineInfo) -> None:
        self._captioner.engine, self._gate_job.gate = engine, engine.gate or self._gate_job.gate

    def tick(self, frame_count: int, query: str | None) -> None:
        frames, watch = self._media.take_frames(), self._alerts.settings
        if len(frames) < frame_count:
            return  # the others have been refused
        before = copy.deepcopy((self._requests.state, self._alerts.commentary, watch.query))
        self._tick = _Tick(frames, self._gate_job.checkpoint(), before)
        watch.query = watch.query if query is None else query
        self._configure(watch)
        self._offer(frames)

    def ask(self, text: str, now: float) -> None:
        is_literal = self._gate_job.gate.trained
        self._dialogue.ask(text, link.Interpreted("", 0, "talk") if is_literal else None)
        self._remarks.make_way(now)

    def flush(self) -> None:
        self._flushing = True

    def cancel_remarks(self) -> None:
        self._remarks.clear()
        self._dialogue.questions.clear()
        self._gate_job.stop()

    def close(self) -> None:
        self.cancel_remarks()
        self.engine_lost()
        self._delegations.cancel()
        self._media.is_watched = False

    def engine_lost(self) -> None:
        self._gate_job.restart()
        for job in (self._captioner, self._dialogue.interpreter, self._delegations.interpreter):
            job.stop()

    def forget_pictures(self, lost: list[str]) -> None:
        for part in (self._gate_job, self._captioner, self._remarks, self._delegations):
            part.forget(lost)
        if self._tick and any(frame.picture in lost for frame in self._tick.frames):
            self._fail(RequestError(ErrorCode.ENGINE_UNAVAILABLE, "The engine stopped."))

    def observe(self, settings: Session, spoken: str, now: float) -> None:
        """Takes in the settings, the user's words and the new frames, and runs the gate."""
        self._configure(watch := settings.watch or Watch(persona="silent"))
        self._dialogue.hear(self._history)
        self._delegations.route()
        while True:
            try:
                self._dialogue.read(watch, spoken)
                break
            except RequestError as error:
                self._out.refuse(error, None)
                self._take_back_tick()
        is_unasked = bool(settings.watch) and self._gate_job.gate.trained
        self._media.is_watched = bool(self._requests.all) or is_unasked
        if settings.watch or self._requests.all:
            self._look(now)
        else:
            self._media.take_frames()

    def advise(self, turn: Entry) -> bool:
        return self._dialogue.advise(turn)

    def speak(self, settings: Session, now: float) -> bool:
        """Begins the next remark if the floor is free. Returns whether it has."""
        if finished := self._remarks.finished(retry=not self._policy.in_ticks):
            self._file(*finished)
        state = self._requests.state
        self._remarks.keep_only([] if state.is_withdrawn else [None, *state.standing])
        return self._remarks.speak(settings, now, self._next_answer)

    def tidy(self, now: float) -> None:
        """Ends a tick that is over, and has notes written."""
        if self._flushing and self._is_idle:
            self._settled()
        hurry, self._dialogue.wants_notes = self._dialogue.wants_notes, False
        if self._scene_memory.promote():
            self._out.emit_for_watch(self._scene_memory.memory())
        self._captioner.advance(now, hurry=hurry)
        self._was_busy = not self._is_idle

    @property
    def _is_idle(self) -> bool:
        gate_job, dialogue = self._gate_job, self._dialogue
        is_asked = dialogue.is_reading or (dialogue.questions and self._media.newest)
        return self._remarks.is_idle and not (gate_job.job or gate_job.waiting or is_asked)

    def _configure(self, watch: Watch) -> None:
        self._alerts.settings, before = watch, self._requests.state.configured
        self._delegations.is_offered = (
            bool(self._policy.delegates) and self._alerts.persona != "silent"
        )
        self._requests.configure(watch, needs_reading=not self._gate_job.gate.trained)
        if self._requests.state.configured.items() - before.items():
            self._dialogue.pass_over(self._history)

    def _requests_changed(self) -> None:
        self._has_new_request, self._alerts.commentary = True, Commentary()
        self._gate_job.restart()
        self._gate_job.tell(f"{QUERY_HEADER}\n{self._alerts.request_text or 'None.'}")

    def _look(self, now: float) -> None:
        if not self._policy.in_ticks:
            frames, job = self._media.take_frames(), self._gate_job
            for frame in frames:
                self._offer([frame])
                self._note([frame])
            # A new request is judged on the scene as it stands, in case no frame follows.
            if self._has_new_request and self._media.newest and not job.waiting:
                self._offer([self._media.newest])
            self._has_new_request = False
            self._check_sight(now, has_frame=bool(frames))
        is_under_way = self._requests.all and self._gate_job.has_run and not self._policy.in_ticks
        if self._requests.state.unread and not is_under_way:
            return  # the frame waits for its requests
        is_unasked = self._policy.in_ticks and not self._requests.all
        must_be_silent = is_unasked and not self._policy.options.no_force_silence
        self._alerts.advance(partial(as_prompt, self._scene_memory), must_be_silent=must_be_silent)

    def _check_sight(self, now: float, *, has_frame: bool) -> None:
        """A client that waits for each decision sends nothing while the watch is at work."""
        if has_frame and self._frame_at is not None:
            self._patience = max(_BLIND_SECONDS, _BLIND_FRAMES * (now - self._frame_at))
        if has_frame:
            self._frame_at = now
        if not (self._requests.all and self._policy.converses and self._patience):
            self._blind_at = None
        elif has_frame or (self._blind_at and self._was_busy):
            self._blind_at = now + self._patience
        elif self._blind_at and now >= self._blind_at:
            self._blind_at = self._frame_at = None
            self._remarks.add(_saying("blind", _BLIND))

    def _offer(self, frames: list[Frame]) -> None:
        for frame in frames:
            self._gate_job.offer(frame, self._seconds(frame))
            self._delegations.saw(frame, self._seconds(frame))

    def _note(self, frames: list[Frame]) -> None:
        self._scene_memory.add_frames(
            (self._seconds(each), each.picture, each.look) for each in frames
        )

    def _next_answer(self) -> Remark | None:
        frame, in_ticks = self._media.newest, self._policy.in_ticks
        return self._dialogue.next_answer(frame, with_earlier=in_ticks) if frame else None

    def _found(self, finding: Finding) -> None:
        if finding.judged is None:
            self._fail(RequestError(ErrorCode.ENGINE_ERROR, f"The gate failed. {finding.failure}"))
        for remark in self._alerts.decide(finding):
            self._remarks.add(remark)
            if remark.delegated is not None:
                self._delegations.submit(remark.delegated, remark.entries[-1].script or "")

    def _file(self, remark: Remark, run: ActiveResponse) -> None:
        if run.error and self._tick:
            self._fail(run.error)
        elif (text := run.reply.text.strip()) and remark.frame and remark.delegated is None:
            by_gate, seconds = remark.trigger == "gate", self._seconds(remark.frame)
            asked = self._alerts.request_text if by_gate else remark.entries[-1].text
            self._scene_memory.file(asked, seconds, text)
            if by_gate:
                self._scene_memory.add_remark(seconds, text, remark.cause or text)

    def _delegation_reported(self, question: str, outcome: DelegationOutcome) -> None:
        if not outcome.error:
            self._scene_memory.file(question, self._scene_memory.seconds, outcome.digest)
            self._gate_job.tell(f"[Delegated answer]\n{question}\n{outcome.digest}")
        if not self._policy.in_ticks:
            words = "I could not get an answer to that." if outcome.error else outcome.digest
            self._remarks.add(_saying("delegation", words))

    def _fail(self, error: RequestError) -> None:
        detail = ErrorDetail(type="server_error", code=error.code, message=error.message)
        self._out.emit(Error(detail))
        self._take_back_tick()

    def _take_back_tick(self) -> None:
        if self._tick:
            self._tick.failed = True
            self.cancel_remarks()

    def _settled(self) -> None:
        tick, self._tick, self._flushing = self._tick, None, False
        if tick and tick.failed:  # so that the client can send it again
            tick.undo()
            self._requests.state, self._alerts.commentary, self._alerts.settings.query = tick.before
        elif tick:
            self._note(tick.frames)
        memory = self._scene_memory
        memory.promote()
        self._out.emit(Settled(memory.chunk_index, memory.frame_count, memory.memory()))

    def _seconds(self, frame: Frame) -> float:
        """On the client's clock; but where that gives dates, from the first frame."""
        if self._origin_ms is None:
            self._origin_ms = frame.ms if frame.ms > _DAY_MS else 0
        return max(0.0, frame.ms - self._origin_ms) / 1000


def _saying(trigger: Literal["blind", "delegation"], words: str) -> Remark:
    entry = unsaid("")
    entry.script = words
    return Remark(trigger, [entry])
