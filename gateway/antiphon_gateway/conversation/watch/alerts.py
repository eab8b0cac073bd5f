"""Decides, for each frame that is judged, whether the standing request calls for a remark."""

import copy
import difflib
import statistics
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from antiphon_gateway.conversation.input.media import Frame
from antiphon_gateway.conversation.state.history import unsaid
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.watch.english.intent import Intent, intent_of
from antiphon_gateway.conversation.watch.english.question import question_for
from antiphon_gateway.conversation.watch.gate_job import Finding, GateJob
from antiphon_gateway.conversation.watch.memory import difference
from antiphon_gateway.conversation.watch.remarks import Remark
from antiphon_protocol import link
from antiphon_protocol.server_events import WatchDecision
from antiphon_protocol.session import Persona, Watch

# On a doubtful scene the score wavers about the threshold. So a thing begins only where the score
# is also this far above what is usual without it.
_RISE = 0.25
_RISE_SHARE = 0.6  # or this share of a low threshold, or of the room above a high usual score
_USUAL_SCORES = 15
_DOUBT = 0.1  # a first score this near the threshold may be only the scene
_COOLDOWN_MS = 2_000
_WHOLLY_NEW = 0.25  # a scene of which this share has changed scores 1 with a narrator
_FIRED_LABELS = 256


@dataclass
class EdgeDetector:
    """Finds in a gate's scores where a thing begins, so that it is not told of while it lasts."""

    # The latest scores since the thing ended; none while it lasts. Those that waver over the
    # threshold count too, or the usual score would seem lower than it is.
    _quiet: deque[float] = field(default_factory=lambda: deque(maxlen=_USUAL_SCORES))
    is_new: bool = True  # so a thing that is there from the start is news
    _fired_ms: float | None = None
    _last_text: str = ""

    def begins(
        self, scores: Sequence[float], threshold: float, ms: float, cooldown_ms: int
    ) -> bool:
        """Says whether a thing begins. One in the cooldown fires after it, if it lasts."""
        fires = False
        for score in scores:
            is_first, self.is_new = self.is_new, False
            if score >= threshold and (is_first or self._has_risen(score, threshold)):
                if self.has_cooled(ms, cooldown_ms):
                    fires = True
                    self._quiet.clear()
                    if is_first and score < threshold + _DOUBT:
                        self._quiet.append(score)  # or it would hide the real thing for good
            elif not self._quiet:
                if score < threshold:  # the thing has ended
                    self._quiet.append(score)
            elif score != self._quiet[-1]:  # a still scene repeats its score, which counts once
                self._quiet.append(score)
        if fires:
            self._fired_ms = ms
        return fires

    def is_news(self, text: str, likeness: float, ms: float) -> bool:
        """Says whether a remark that the gate has written itself differs enough from the last."""
        same = text == self._last_text
        if likeness < 1:
            same = (
                difflib.SequenceMatcher(None, text.lower(), self._last_text.lower()).ratio()
                >= likeness
            )
        if text and same:
            return False
        self._fired_ms, self._last_text = ms, text
        return True

    def said(self, text: str) -> None:
        """Notes the gate's last words. After a silence, the same words would be news again."""
        self._last_text = text

    def state(self) -> tuple[bool, list[float], str]:
        return self.is_new, list(self._quiet), self._last_text

    def has_cooled(self, ms: float, cooldown_ms: int) -> bool:
        return self._fired_ms is None or not 0 <= ms - self._fired_ms < cooldown_ms

    def _has_risen(self, score: float, threshold: float) -> bool:
        if not self._quiet:
            return False
        # The usual score is held to the threshold, so that one that creeps up fires in the end.
        usual = min(statistics.median_low(self._quiet), threshold)
        return score - usual >= min(_RISE, threshold * _RISE_SHARE, (1 - usual) * _RISE_SHARE)


@dataclass
class _Standing:
    request: str = ""
    intent: Intent = Intent.OTHER
    question: link.Question | None = None
    withdrawn: bool = False
    narrated: bytes = b""  # the look of the scene last spoken of


@dataclass
class AlertState:
    request: str
    withdrawn: bool
    is_new: bool
    quiet: list[float]
    last_text: str


class AlertPolicy:
    def __init__(self, out: Outbox, policy: Policy, gate: link.GateInfo, gate_job: GateJob) -> None:
        self._out, self._options, self._gate = out, policy.options, gate
        self._gate_job, self._settings = gate_job, Watch()
        self.standing = _Standing()
        self._edges = EdgeDetector()
        self._fired: deque[str] = deque(maxlen=_FIRED_LABELS)

    @property
    def persona(self) -> Persona:
        return self._settings.persona or self._options.persona

    def configure(self, settings: Watch) -> None:
        self._settings = settings

    def adopt(self, request: str, *, answered: bool = False) -> None:
        """Makes this the standing request. If it is being `answered`, only a change is news."""
        intent = intent_of(request)
        question = question_for(request) if request and intent is not Intent.NARRATE else None
        self.standing = _Standing(request, intent, question, withdrawn=not request)
        self._edges = EdgeDetector(is_new=not answered)
        self._gate_job.stop()
        self._gate_job.tell(f"[User query]\n{request or 'None.'}")

    def advance(self, memory: Callable[[str], str], *, must_be_silent: bool) -> None:
        if self._gate_job.job is not None or (frame := self._gate_job.waiting) is None:
            return
        standing, change = self.standing, None
        must_be_silent, narrates = (
            must_be_silent or standing.withdrawn,
            standing.intent is Intent.NARRATE,
        )
        if (narrates or self.persona == "talkative") and not (self._gate.trained or must_be_silent):
            change = self._change(frame)
        cooled = self._edges.has_cooled(frame.ms, self._cooldown_ms)
        narrates = change is not None and change >= self._threshold and cooled
        if must_be_silent or not (standing.question or narrates or self._gate.trained):
            self._gate_job.skip()
            self._out.emit(WatchDecision("silence", change, frame.ms, self._threshold))
            return
        most = self._options.max_tokens
        request = link.GateRequest(
            standing.request, standing.question, self.persona, narrates, self._threshold, most
        )
        self._gate_job.advance(request, memory)

    def decide(self, finding: Finding) -> Remark | None:
        frame, judged = finding.frame, finding.judged
        score = max(judged.scores or [self._change(frame)]) if judged else None
        remark = self._remark(finding, judged) if judged else None
        decision = WatchDecision("silence", score, frame.ms, self._threshold, finding.unchanged)
        if remark:
            remark.score, self.standing.narrated = score, frame.look
            decision.action = "response" if remark.delegated is None else "delegate"
            self._fired.extend(filter(None, [frame.label]))
        self._out.emit(decision)
        return remark

    def state(self, *, has_untold_news: bool) -> AlertState:
        """A thing that lasts is not told of again after a restore, unless its remark was lost."""
        is_new, quiet, last_text = self._edges.state()
        if has_untold_news:
            is_new, last_text = True, ""
        return AlertState(self.standing.request, self.standing.withdrawn, is_new, quiet, last_text)

    def restore(self, state: AlertState) -> None:
        if state.request or state.withdrawn:
            self.adopt(state.request)
        quiet = deque(state.quiet, _USUAL_SCORES)
        self._edges = EdgeDetector(quiet, state.is_new, None, state.last_text)

    def checkpoint(self) -> Callable[[], None]:
        """Returns what undoes everything from here on."""
        saved, undo_gate_job = (
            copy.deepcopy((self.standing, self._edges)),
            self._gate_job.checkpoint(),
        )

        def undo() -> None:
            self.standing, self._edges = saved
            undo_gate_job()

        return undo

    def _remark(self, finding: Finding, judged: link.GateScores) -> Remark | None:
        frame, edges, cooldown = finding.frame, self._edges, self._cooldown_ms
        if frame.label in self._fired:
            return None
        scores = [] if self._gate.converses else judged.scores
        begins = edges.begins(scores, self._threshold, frame.ms, cooldown)
        if begins:
            entry = unsaid(judged.prompt)
            entry.frame, entry.opening = frame.picture, judged.opening
            return Remark("gate", [entry], frame)
        if judged.text is None:
            if self._gate.converses and not finding.unchanged:
                edges.said("")
            return None
        if judged.delegated is None and not edges.has_cooled(frame.ms, cooldown):
            self._gate_job.ask_again()
            return None
        self._gate_job.record(frame.picture, judged.text, judged.delegated)
        self.standing.narrated = frame.look
        if judged.delegated is not None:
            edges.said(judged.text)
        elif not edges.is_news(judged.text, self._options.response_dedup_threshold, frame.ms):
            return None
        entry = unsaid("")
        entry.script = judged.text
        return Remark("gate", [entry], frame, delegated=judged.delegated)

    def _change(self, frame: Frame) -> float:
        return min(1.0, difference(self.standing.narrated, frame.look) / _WHOLLY_NEW)

    @property
    def _threshold(self) -> float:
        given = (self._settings.threshold, self._options.gate_threshold, self._options.threshold)
        return next((each for each in given if each is not None), self._gate.threshold)

    @property
    def _cooldown_ms(self) -> int:
        given = (self._settings.cooldown_ms, self._options.cooldown_ms)
        usual = 0 if self._gate.converses else _COOLDOWN_MS  # such a model paces itself
        return next((each for each in given if each is not None), usual)
