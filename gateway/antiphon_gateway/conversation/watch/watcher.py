"""Connects the parts of a watch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from antiphon_gateway.conversation.input.media import Frame, Media
from antiphon_gateway.conversation.response.active import ActiveResponse
from antiphon_gateway.conversation.response.responder import Responder
from antiphon_gateway.conversation.state.context import unsaid
from antiphon_gateway.conversation.state.history import History
from antiphon_gateway.conversation.state.outbox import Notice, Outbox
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.watch.alerts import AlertPolicy
from antiphon_gateway.conversation.watch.captioner import FrameCaptioner
from antiphon_gateway.conversation.watch.delegation import DelegationOutcome, Delegations
from antiphon_gateway.conversation.watch.memory import SceneMemory, as_prompt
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
    sights: list[Frame]
    undo: Callable[[], None]
    query_before: str
    failed: bool = False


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
        self._out, self._history, self._media, self._responder = out, history, media, responder
        self._policy, self._gate, options = policy, gate, policy.options
        self._scene_memory = SceneMemory(options.chunk_frames, takes_notes=not options.no_memory)
        self._captioner = FrameCaptioner(out, self._scene_memory)
        self._errands = Delegations(out, policy, self._errand_reported)
        self._judge = AlertPolicy(out, policy, gate)
        self._desk = WatchRequests(self._judge, self._scene_memory, self._captioner, self._errands)
        self._cues = RemarkQueue(out, history, responder, options.max_tokens)
        self._configured: str | None = None  # the settings' query, when it was last read
        self._judged_for = self._judge.standing
        self._origin_ms: float | None = None
        self._tick: _Tick | None = None
        self._draining = False
        responder.adviser = self._desk.advise
        media.arrived = [media.newest] if media.newest else []

    @property
    def due(self) -> float | None:
        return min(filter(None, [self._cues.due, self._captioner.retry_at]), default=None)

    @property
    def pictures(self) -> list[str | None]:
        sights = [*self._media.arrived, *(self._tick.sights if self._tick else ())]
        held = [each.picture for each in (*sights, *self._scene_memory.unwritten)]
        return [*held, *self._judge.gate_job.pictures, *self._cues.pictures]

    def tick(self, frame_count: int, query: str | None) -> None:
        sights, self._media.arrived = self._media.arrived, []
        if len(sights) < frame_count:
            return  # the others have been refused
        self._tick = _Tick(sights, self._judge.checkpoint(), self._desk.query)
        if query is not None:
            self._desk.set_query(query, gate_converses=self._gate.converses)
        self._offer(sights)

    def ask(self, text: str, now: float) -> None:
        self._desk.ask(text, gate_is_trained=self._gate.trained)
        self._cues.make_way(now)

    def drain(self) -> None:
        self._draining = True

    def hush(self) -> None:
        self._cues.clear()
        self._desk.questions.clear()
        self._judge.gate_job.stop()

    def close(self) -> None:
        self.hush()
        self._captioner.stop()
        self._errands.cancel()
        self._responder.adviser = lambda _: True

    def errand_ended(self, outcome: DelegationOutcome) -> None:
        self._errands.ended(outcome)

    def engine_lost(self) -> None:
        self._judge.gate_job.engine_lost()
        self._captioner.stop()

    def forget_pictures(self, lost: list[str]) -> None:
        for part in (self._judge.gate_job, self._captioner, self._cues, self._errands):
            part.forget(lost)
        if self._tick and any(sight.picture in lost for sight in self._tick.sights):
            self._fail(RequestError(ErrorCode.ENGINE_UNAVAILABLE, "The engine stopped."))

    def handle(self, report: link.JobEvent, now: float) -> bool:
        """False if the job is not one of the watch's own."""
        if report.job == self._captioner.job:
            self._captioner.handle(report, now)
        elif report.job != self._judge.gate_job.job:
            return False
        elif finding := self._judge.gate_job.handle(report):
            if finding.judged is None:
                self._fail(
                    RequestError(ErrorCode.ENGINE_ERROR, f"The gate failed. {finding.failure}")
                )
            self._take(self._judge.decide(finding))
        return True

    def settle(self, settings: Session, now: float) -> None:
        """Start or stop whatever the present state calls for, in the whole conversation."""
        self._read_settings(watch := settings.watch or Watch())
        self._desk.hear(self._history)
        if not self._desk.query:  # it has been withdrawn, so the same words would be new
            self._configured = watch.query = None
        self._look()
        self._desk.wants_notes = False
        self._responder.settle(settings, now)  # the user goes first
        while True:
            if finished := self._cues.finished(retry=not self._policy.in_ticks):
                self._file(*finished)
            if self._judge.standing.withdrawn:
                self._cues.drop_remarks()
            if not self._cues.speak(settings, now, self._next_answer):
                break
            self._responder.settle(settings, now)
        if self._draining and self._is_idle:
            self._settled()
        self._captioner.advance(now, hurry=self._desk.wants_notes)
        if self._scene_memory.promote():
            self._out.emit(self._scene_memory.memory())

    @property
    def _is_idle(self) -> bool:
        gate_job, unanswered = self._judge.gate_job, self._desk.questions and self._media.newest
        return self._cues.is_idle and not (gate_job.job or gate_job.waiting or unanswered)

    def _read_settings(self, watch: Watch) -> None:
        self._judge.settings = watch
        if watch.query != self._configured:
            self._configured = watch.query
            if watch.query:
                self._desk.pass_over(self._history)
            try:
                self._desk.set_query(watch.query or "", gate_converses=self._gate.converses)
            except RequestError as error:
                self._out.refuse(error, None)

    def _look(self) -> None:
        if not self._policy.in_ticks:
            sights, self._media.arrived = self._media.arrived, []
            for sight in sights:
                self._offer([sight])
                self._note([sight])
            # A new request is judged on the scene as it stands, in case no frame follows.
            if self._judged_for is not self._judge.standing and self._media.newest and not sights:
                self._offer([self._media.newest])
            self._judged_for = self._judge.standing
        muzzled = self._policy.in_ticks and not (
            self._desk.query or self._policy.options.no_force_silence
        )
        self._take(self._judge.advance(partial(as_prompt, self._scene_memory), muzzled=muzzled))

    def _offer(self, sights: list[Frame]) -> None:
        for sight in sights:
            self._judge.gate_job.offer(sight, self._seconds(sight))
            self._errands.saw(sight, self._seconds(sight))

    def _note(self, sights: list[Frame]) -> None:
        self._scene_memory.add_frames(
            (self._seconds(each), each.picture, each.look) for each in sights
        )

    def _next_answer(self) -> Remark | None:
        sight = self._media.newest
        return self._desk.next_answer(sight, with_earlier=self._policy.in_ticks) if sight else None

    def _take(self, cue: Remark | None) -> None:
        if cue:
            self._cues.add(cue)
            if cue.delegated is not None:
                self._errands.submit(cue.delegated, cue.entries[-1].script or "")

    def _file(self, cue: Remark, run: ActiveResponse) -> None:
        if run.error and self._tick:
            self._fail(run.error)
        elif (text := run.reply.text.strip()) and cue.sight and cue.delegated is None:
            by_gate, seconds = cue.trigger == "gate", self._seconds(cue.sight)
            self._scene_memory.file(
                self._judge.standing.request if by_gate else cue.entries[-1].text, seconds, text
            )
            if by_gate:
                self._scene_memory.add_remark(seconds, text)

    def _errand_reported(self, question: str, outcome: DelegationOutcome) -> None:
        entry = unsaid("")
        entry.script = "I could not get an answer to that." if outcome.error else outcome.digest
        if not outcome.error:
            newest = self._media.newest
            self._scene_memory.file(
                question, self._seconds(newest) if newest else 0, outcome.digest
            )
            self._judge.gate_job.tell(f"[Delegated answer]\n{question}\n{outcome.digest}")
        if not self._policy.in_ticks:
            self._cues.add(Remark("delegation", [entry]))

    def _fail(self, error: RequestError) -> None:
        self._out.emit(
            Error(ErrorDetail(type="server_error", code=error.code, message=error.message))
        )
        if self._tick:
            self._tick.failed = True
            self.hush()

    def _settled(self) -> None:
        tick, self._tick, self._draining = self._tick, None, False
        if tick and tick.failed:  # so that the client can send it again
            tick.undo()
            self._desk.query = tick.query_before
        elif tick:
            self._note(tick.sights)
        scene_memory = self._scene_memory
        scene_memory.promote()
        self._out.emit(
            Settled(scene_memory.chunk_index, scene_memory.frame_count, scene_memory.memory())
        )

    def _seconds(self, sight: Frame) -> float:
        """On the client's clock; but where that gives dates, from the first frame."""
        if self._origin_ms is None:
            self._origin_ms = sight.ms if sight.ms > _DAY_MS else 0
        return max(0.0, sight.ms - self._origin_ms) / 1000
