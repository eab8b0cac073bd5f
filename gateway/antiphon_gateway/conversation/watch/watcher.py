"""Connects the parts of a watch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from antiphon_gateway.conversation.input.media import Frame, Media
from antiphon_gateway.conversation.response.active import ActiveResponse
from antiphon_gateway.conversation.response.responder import Responder
from antiphon_gateway.conversation.state.history import Entry, History, unsaid
from antiphon_gateway.conversation.state.outbox import Notice, Outbox
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.watch.alerts import AlertPolicy, AlertState
from antiphon_gateway.conversation.watch.captioner import FrameCaptioner
from antiphon_gateway.conversation.watch.delegation import DelegationOutcome, Delegations
from antiphon_gateway.conversation.watch.gate_job import Finding, GateJob
from antiphon_gateway.conversation.watch.memory import MemoryState, SceneMemory, as_prompt
from antiphon_gateway.conversation.watch.remarks import Remark, RemarkQueue
from antiphon_gateway.conversation.watch.requests import WatchRequests
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.server_events import Error, ErrorDetail, WatchMemory
from antiphon_protocol.session import Session, Watch

_DAY_MS = 86_400_000


@dataclass(frozen=True)
class Settled(Notice):
    """The watch has nothing left to judge or to say."""

    chunk_index: int = 1
    frame_index: int = 0
    memory: WatchMemory = field(default_factory=lambda: WatchMemory("", []))


@dataclass
class _Tick:
    frames: list[Frame]
    undo: Callable[[], None]
    query_before: str
    failed: bool = False


@dataclass
class WatchState:
    query: str
    configured: str | None
    origin_ms: float | None
    alerts: AlertState
    memory: MemoryState


class Watcher:
    def __init__(
        self,
        out: Outbox,
        history: History,
        media: Media,
        responder: Responder,
        policy: Policy,
        gate: link.GateInfo,
    ) -> None:
        self._out, self._history, self._media = out, history, media
        self._policy, self._gate, options = policy, gate, policy.options
        self._scene_memory = SceneMemory(options.chunk_frames, takes_notes=not options.no_memory)
        self._captioner = FrameCaptioner(out, self._scene_memory)
        self._delegations = Delegations(out, policy, self._delegation_reported)
        self._gate_job = GateJob(out, gate, self._found, judges_all=policy.in_ticks)
        self._alerts = AlertPolicy(out, policy, gate, self._gate_job)
        self._watch_requests = WatchRequests(
            self._alerts, self._scene_memory, self._captioner, self._delegations
        )
        self._remarks = RemarkQueue(out, history, responder, options.max_tokens)
        self._configured: str | None = None  # the settings' query, when it was last read
        self._judged_for = self._alerts.standing
        self._origin_ms: float | None = None
        self._tick: _Tick | None = None
        self._flushing = False
        media.rewind()

    @property
    def due(self) -> float | None:
        return min(filter(None, [self._remarks.due, self._captioner.retry_at]), default=None)

    @property
    def pictures(self) -> list[str | None]:
        frames = [*self._media.arrived, *(self._tick.frames if self._tick else ())]
        held = [each.picture for each in (*frames, *self._scene_memory.unwritten)]
        return [*held, *self._gate_job.pictures, *self._remarks.pictures]

    def state(self) -> WatchState:
        alerts = self._alerts.state(has_untold_news=not self._remarks.is_idle)
        query, memory = self._watch_requests.query, self._scene_memory.state()
        return WatchState(query, self._configured, self._origin_ms, alerts, memory)

    def restore(self, state: WatchState) -> None:
        self._watch_requests.query, self._configured = state.query, state.configured
        self._origin_ms = state.origin_ms
        self._alerts.restore(state.alerts)
        self._scene_memory.restore(state.memory)
        self._watch_requests.pass_over(self._history)

    def tick(self, frame_count: int, query: str | None) -> None:
        frames = self._media.take_frames()
        if len(frames) < frame_count:
            return  # the others have been refused
        self._tick = _Tick(frames, self._alerts.checkpoint(), self._watch_requests.query)
        if query is not None:
            self._watch_requests.set_query(query, gate_converses=self._gate.converses)
        self._offer(frames)

    def ask(self, text: str, now: float) -> None:
        self._watch_requests.ask(text, gate_is_trained=self._gate.trained)
        self._remarks.make_way(now)

    def flush(self) -> None:
        self._flushing = True

    def cancel_remarks(self) -> None:
        self._remarks.clear()
        self._watch_requests.questions.clear()
        self._gate_job.stop()

    def close(self) -> None:
        self.cancel_remarks()
        self._captioner.stop()
        self._delegations.cancel()

    def engine_lost(self) -> None:
        self._gate_job.engine_lost()
        self._captioner.stop()

    def forget_pictures(self, lost: list[str]) -> None:
        for part in (self._gate_job, self._captioner, self._remarks, self._delegations):
            part.forget(lost)
        if self._tick and any(frame.picture in lost for frame in self._tick.frames):
            self._fail(RequestError(ErrorCode.ENGINE_UNAVAILABLE, "The engine stopped."))

    def observe(self, settings: Session) -> None:
        """Takes in the settings, the user's words and the new frames, and runs the gate."""
        self._read_settings(watch := settings.watch or Watch())
        self._watch_requests.hear(self._history)
        if not self._watch_requests.query:  # it has been withdrawn, so the same words would be new
            self._configured = watch.query = None
        self._look()

    def advise(self, turn: Entry) -> bool:
        return self._watch_requests.advise(turn)

    def speak(self, settings: Session, now: float) -> bool:
        """Begins the next remark if the floor is free. Returns whether it has."""
        if finished := self._remarks.finished(retry=not self._policy.in_ticks):
            self._file(*finished)
        if self._alerts.standing.withdrawn:
            self._remarks.drop_remarks()
        return self._remarks.speak(settings, now, self._next_answer)

    def tidy(self, now: float) -> None:
        """Ends a tick that is over, and has notes written."""
        if self._flushing and self._is_idle:
            self._settled()
        self._captioner.advance(now, hurry=self._watch_requests.take_wants_notes())
        if self._scene_memory.promote():
            self._out.emit(self._scene_memory.memory())

    @property
    def _is_idle(self) -> bool:
        gate_job, unanswered = self._gate_job, self._watch_requests.questions and self._media.newest
        return self._remarks.is_idle and not (gate_job.job or gate_job.waiting or unanswered)

    def _read_settings(self, watch: Watch) -> None:
        self._alerts.configure(watch)
        if watch.query != self._configured:
            self._configured = watch.query
            if watch.query:
                self._watch_requests.pass_over(self._history)
            try:
                self._watch_requests.set_query(
                    watch.query or "", gate_converses=self._gate.converses
                )
            except RequestError as error:
                self._out.refuse(error, None)

    def _look(self) -> None:
        if not self._policy.in_ticks:
            frames = self._media.take_frames()
            for frame in frames:
                self._offer([frame])
                self._note([frame])
            # A new request is judged on the scene as it stands, in case no frame follows.
            if self._judged_for is not self._alerts.standing and self._media.newest and not frames:
                self._offer([self._media.newest])
            self._judged_for = self._alerts.standing
        must_be_silent = self._policy.in_ticks and not (
            self._watch_requests.query or self._policy.options.no_force_silence
        )
        self._alerts.advance(partial(as_prompt, self._scene_memory), must_be_silent=must_be_silent)

    def _offer(self, frames: list[Frame]) -> None:
        for frame in frames:
            self._gate_job.offer(frame, self._seconds(frame))
            self._delegations.saw(frame, self._seconds(frame))

    def _note(self, frames: list[Frame]) -> None:
        self._scene_memory.add_frames(
            (self._seconds(each), each.picture, each.look) for each in frames
        )

    def _next_answer(self) -> Remark | None:
        frame = self._media.newest
        return (
            self._watch_requests.next_answer(frame, with_earlier=self._policy.in_ticks)
            if frame
            else None
        )

    def _found(self, finding: Finding) -> None:
        if finding.judged is None:
            self._fail(RequestError(ErrorCode.ENGINE_ERROR, f"The gate failed. {finding.failure}"))
        if remark := self._alerts.decide(finding):
            self._remarks.add(remark)
            if remark.delegated is not None:
                self._delegations.submit(remark.delegated, remark.entries[-1].script or "")

    def _file(self, remark: Remark, run: ActiveResponse) -> None:
        if run.error and self._tick:
            self._fail(run.error)
        elif (text := run.reply.text.strip()) and remark.frame and remark.delegated is None:
            by_gate, seconds = remark.trigger == "gate", self._seconds(remark.frame)
            self._scene_memory.file(
                self._alerts.standing.request if by_gate else remark.entries[-1].text, seconds, text
            )
            if by_gate:
                self._scene_memory.add_remark(seconds, text)

    def _delegation_reported(self, question: str, outcome: DelegationOutcome) -> None:
        entry = unsaid("")
        entry.script = "I could not get an answer to that." if outcome.error else outcome.digest
        if not outcome.error:
            newest = self._media.newest
            self._scene_memory.file(
                question, self._seconds(newest) if newest else 0, outcome.digest
            )
            self._gate_job.tell(f"[Delegated answer]\n{question}\n{outcome.digest}")
        if not self._policy.in_ticks:
            self._remarks.add(Remark("delegation", [entry]))

    def _fail(self, error: RequestError) -> None:
        self._out.emit(
            Error(ErrorDetail(type="server_error", code=error.code, message=error.message))
        )
        if self._tick:
            self._tick.failed = True
            self.cancel_remarks()

    def _settled(self) -> None:
        tick, self._tick, self._flushing = self._tick, None, False
        if tick and tick.failed:  # so that the client can send it again
            tick.undo()
            self._watch_requests.query = tick.query_before
        elif tick:
            self._note(tick.frames)
        scene_memory = self._scene_memory
        scene_memory.promote()
        self._out.emit(
            Settled(scene_memory.chunk_index, scene_memory.frame_count, scene_memory.memory())
        )

    def _seconds(self, frame: Frame) -> float:
        """On the client's clock; but where that gives dates, from the first frame."""
        if self._origin_ms is None:
            self._origin_ms = frame.ms if frame.ms > _DAY_MS else 0
        return max(0.0, frame.ms - self._origin_ms) / 1000
