"""Decides, for each frame that is judged, whether a standing request calls for a remark."""

import difflib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from antiphon_gateway.conversation.input.media import Frame
from antiphon_gateway.conversation.state.history import unsaid
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.watch.gate_job import Finding, GateJob
from antiphon_gateway.conversation.watch.memory import difference
from antiphon_gateway.conversation.watch.remarks import Remark
from antiphon_gateway.conversation.watch.requests import StandingRequest, StandingRequests
from antiphon_protocol import link
from antiphon_protocol.server_events import WatchDecision
from antiphon_protocol.session import Persona, Watch

_COOLDOWN_MS = 2_000
_WHOLLY_NEW = 0.25  # a scene of which this share has changed scores 1 with a narrator
_FIRED_LABELS = 256


@dataclass
class Commentary:
    """What the gate last said of its own accord, as a narrator or as a trained gate."""

    look: bytes = b""  # of the scene
    text: str = ""
    fired_ms: float | None = None
    is_on: bool = False  # a trained gate's event lasts


class AlertPolicy:
    def __init__(
        self, out: Outbox, policy: Policy, gate_job: GateJob, requests: StandingRequests
    ) -> None:
        self._out, self._options, self._gate_job = out, policy.options, gate_job
        self._requests, self.settings = requests, Watch()
        self.commentary = Commentary()
        self._fired: deque[str] = deque(maxlen=_FIRED_LABELS)

    @property
    def persona(self) -> Persona:
        return self.settings.persona or self._options.persona

    @property
    def request_text(self) -> str:
        return "\n".join(each.text for each in self._requests.all)

    def advance(self, memory: Callable[[str], str], *, must_be_silent: bool) -> None:
        job, gate = self._gate_job, self._gate_job.gate
        if job.job is not None or (frame := job.waiting) is None:
            return
        is_changed = self._change(frame) >= self._threshold(self._narrator)
        narrates = (
            self._narrates and is_changed and self._has_cooled(self.commentary.fired_ms, frame)
        )
        questions = tuple(
            replace(question, threshold=self._threshold(each), region=each.given.region)
            for each in self._requests.all
            for question in each.rule.questions
        )
        if must_be_silent or self._requests.state.is_withdrawn:
            job.skip()
            self._decided(Finding(frame, None), None, None, [])
        elif questions or narrates or gate.trained:
            how = self.persona, narrates, self._threshold(self._narrator), self._options.max_tokens
            job.advance(link.GateRequest(self.request_text, questions, *how), memory)
        else:
            job.skip()
            change = self._change(frame) if self._narrates else None
            self._decided(Finding(frame, None), self._narrator, change, [])

    def decide(self, finding: Finding) -> list[Remark]:
        frame, judged, remarks = finding.frame, finding.judged, list[Remark]()
        is_trained, rows = self._gate_job.gate.trained, iter(judged.scores if judged else ())
        asked = [] if is_trained else [each for each in self._requests.all if each.rule.questions]
        for request in asked:
            scores = [next(rows, []) for _ in request.rule.questions]
            score, alerts = self._alerts(request, scores, frame) if judged else (None, [])
            remarks += self._decided(finding, request, score, alerts)
        if is_trained or self._narrator or not asked or (judged and judged.text):
            score = max(next(rows, [self._change(frame)])) if judged else None
            comment = self._comment(finding, judged) if judged else None
            remarks += self._decided(finding, self._narrator, score, [comment] if comment else [])
        self._fired.extend([frame.label] if frame.label and remarks else [])
        return remarks

    def _decided(
        self,
        finding: Finding,
        request: StandingRequest | None,
        score: float | None,
        remarks: list[Remark],
    ) -> list[Remark]:
        name, threshold = request.given.id if request else None, self._threshold(request)
        decision = WatchDecision(
            "silence", score, finding.frame.ms, threshold, finding.unchanged, name
        )
        for remark in remarks:
            remark.score, remark.request_id = score if remark.score is None else remark.score, name
            decision.action = "response" if remark.delegated is None else "delegate"
            self.commentary.look = finding.frame.look
        self._out.emit_for_watch(decision)
        return remarks

    def _alerts(
        self, request: StandingRequest, scores: list[list[float]], frame: Frame
    ) -> tuple[float, list[Remark]]:
        """Returns how nearly the request is met, and a remark for each thing that is news."""
        questions, threshold = request.rule.questions, self._threshold(request)
        may_fire = self._has_cooled(request.fired_ms, frame) and frame.label not in self._fired
        best, remarks = 0.0, []
        for moment in zip(*scores, strict=True):
            told = list(zip(questions, request.sightings, moment, strict=True))
            met = [seen.add(score, threshold) is (not q.wants_no) for q, seen, score in told]
            shown = [1 - score if q.wants_no else score for q, _, score in told]
            for trigger in request.triggers:
                best = max(best, score := min(shown[at] for at in trigger.questions))
                is_met = all(met[at] for at in trigger.questions)
                is_faint = any(request.sightings[at].is_faint for at in trigger.questions)
                if trigger.is_due(is_met, frame.ms, is_faint=is_faint) and may_fire:
                    trigger.has_fired, request.fired_ms = True, frame.ms
                    # The remark answers the question that fired, so it names the thing.
                    question = min((questions[at] for at in trigger.questions), key=_wants_no)
                    entry = unsaid(question.text)
                    entry.frame = frame.picture
                    entry.opening = " No," if question.wants_no else " Yes,"
                    remarks.append(Remark("gate", [entry], frame, score))
        return best, remarks

    def _comment(self, finding: Finding, judged: link.GateScores) -> Remark | None:
        frame, said, gate = finding.frame, self.commentary, self._gate_job.gate
        entry, has_cooled = unsaid(judged.prompt), self._has_cooled(said.fired_ms, frame)
        if frame.label in self._fired:
            return None
        if gate.trained and not gate.converses:
            above = [score >= self._threshold(self._narrator) for score in judged.scores[0]]
            begins = has_cooled and any(above) and not (said.is_on and all(above))
            said.is_on = above[-1] and (begins or said.is_on)
            entry.frame, said.fired_ms = frame.picture, frame.ms if begins else said.fired_ms
            return Remark("gate", [entry], frame) if begins else None
        if judged.text is None:
            said.text = "" if gate.converses else said.text  # the same words would be news again
            return None
        if judged.delegated is None and not has_cooled:
            self._gate_job.ask_again()
            return None
        self._gate_job.record(frame.picture, judged.text, judged.delegated)
        said.look = frame.look
        if judged.delegated is None and judged.text and self._repeats(judged.text):
            return None
        said.text = entry.script = judged.text
        said.fired_ms = frame.ms if judged.delegated is None else said.fired_ms
        return Remark("gate", [entry], frame, delegated=judged.delegated)

    def _repeats(self, text: str) -> bool:
        last, likeness = self.commentary.text, self._options.response_dedup_threshold
        matcher = difflib.SequenceMatcher(None, text.lower(), last.lower())
        return text == last or (likeness < 1 and matcher.ratio() >= likeness)

    @property
    def _narrator(self) -> StandingRequest | None:
        """The request, if any, that the gate's own comments are for."""
        if self._gate_job.gate.trained:  # it judges them all at once, and does not say which fired
            return self._requests.all[0] if len(self._requests.all) == 1 else None
        return next((each for each in self._requests.all if not each.rule.questions), None)

    @property
    def _narrates(self) -> bool:
        is_wanted = self._narrator is not None or self.persona == "talkative"
        return is_wanted and not self._gate_job.gate.trained

    def _change(self, frame: Frame) -> float:
        return min(1.0, difference(self.commentary.look, frame.look) / _WHOLLY_NEW)

    def _threshold(self, request: StandingRequest | None) -> float:
        own = request.given.threshold if request else None
        given = (
            own,
            self.settings.threshold,
            self._options.gate_threshold,
            self._options.threshold,
        )
        return next((each for each in given if each is not None), self._gate_job.gate.threshold)

    def _has_cooled(self, fired_ms: float | None, frame: Frame) -> bool:
        given = (self.settings.cooldown_ms, self._options.cooldown_ms)
        usual = 0 if self._gate_job.gate.converses else _COOLDOWN_MS  # such a model paces itself
        cooldown_ms = next((each for each in given if each is not None), usual)
        return fired_ms is None or not 0 <= frame.ms - fired_ms < cooldown_ms


def _wants_no(question: link.Question) -> bool:
    return question.wants_no
