"""Takes what a user says to a watch: a request to keep, or a question to answer once."""

from collections import deque
from itertools import takewhile
from weakref import WeakSet

from antiphon_gateway.conversation.input.media import Frame
from antiphon_gateway.conversation.state.history import Entry, History, unsaid
from antiphon_gateway.conversation.watch.alerts import AlertPolicy
from antiphon_gateway.conversation.watch.captioner import FrameCaptioner
from antiphon_gateway.conversation.watch.delegation import Delegations
from antiphon_gateway.conversation.watch.english.intent import Intent, after_stop, intent_of
from antiphon_gateway.conversation.watch.english.phrases import plain
from antiphon_gateway.conversation.watch.memory import SceneMemory, recall
from antiphon_gateway.conversation.watch.remarks import Remark
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.items import Message, OutputText

_KEPT = (Intent.STANDING, Intent.NARRATE)
_LOOKING_INTO_IT = "Let me look into that."
_EARLIER_QUESTIONS = 2  # that go with a new one, where there is no other history


class WatchRequests:
    def __init__(
        self,
        alerts: AlertPolicy,
        scene_memory: SceneMemory,
        captioner: FrameCaptioner,
        delegations: Delegations,
    ) -> None:
        self._alerts, self._scene_memory, self._captioner, self._delegations = (
            alerts,
            scene_memory,
            captioner,
            delegations,
        )
        self._heard = WeakSet[Entry]()  # turns that have had their effect, or come too late
        self.query = ""  # the last that was set, so that the same again changes nothing
        self.questions: deque[tuple[Entry, bool]] = deque()  # and whether it is for the model alone
        self._wants_notes = False  # an answer is waiting for them

    def set_query(self, text: str, *, gate_converses: bool) -> None:
        if (text := text.strip()) == self.query:
            return
        self.query, intent = text, intent_of(text)
        is_question = intent in (Intent.RECALL, Intent.OPEN) or self._delegates(text, intent)
        if intent is Intent.STOP or not text:
            self._withdraw()
        elif is_question and not gate_converses:
            self._queue(text)
        elif text != self._alerts.standing.request:
            self._alerts.adopt(text)

    def ask(self, text: str, *, gate_is_trained: bool) -> None:
        """Queues a question. Unless the gate is trained, the words may be a request too."""
        intent = intent_of(text)
        self._queue(text, literal=gate_is_trained or intent is Intent.NARRATE)
        if intent is Intent.STOP and not gate_is_trained:
            self._withdraw()
        elif intent in _KEPT and not gate_is_trained:
            self._alerts.adopt(text)

    def pass_over(self, history: History) -> None:
        """Keeps every turn so far, transcribed or not, from changing a query set after it."""
        self._heard.update(history.entries)

    def hear(self, history: History) -> None:
        """Takes the user's latest turn that asks for a watch as the request, unless a query is."""
        turns = (
            e for e in reversed(history.entries) if e.role == "user" and not e.awaits_transcript
        )
        if (turn := next(turns, None)) is None or turn in self._heard:
            return
        # Earlier turns are marked too, since a deletion could leave one of them the latest.
        self._heard.update([turn, *takewhile(lambda each: each not in self._heard, turns)])
        intent = intent_of(turn.text)
        if after_stop(plain(turn.text)) is not None:  # a new request may follow in the same turn
            self._withdraw()
        if self.query and self.query == self._alerts.standing.request:
            return
        if intent in _KEPT:
            self._alerts.adopt(turn.text)
        elif intent is Intent.CHECK and self._alerts.standing.intent not in _KEPT:
            self._alerts.adopt(turn.text, answered=True)

    def advise(self, turn: Entry) -> bool:
        """Gives a turn that is for the watch its answer or its notes. False means not yet."""
        if turn.script is not None or turn.briefing:
            return True
        text, request = turn.text, self._alerts.standing.request
        intent = intent_of(text)
        if intent is Intent.RECALL:
            self._wants_notes = self._captioner.is_awaited()
            if self._wants_notes:
                return False
            recall(turn, self._scene_memory)
        elif intent in _KEPT and text == request:
            turn.script = "Okay, I'm watching."
        elif intent is Intent.STOP and not request:
            turn.script = "Okay, I've stopped watching."
        elif self._delegates(text, intent):
            turn.script = _LOOKING_INTO_IT
            self._delegations.submit(text, "")
        return True

    def take_wants_notes(self) -> bool:
        """Says whether an answer has been put off for want of notes, since the last call."""
        wanted, self._wants_notes = self._wants_notes, False
        return wanted

    def next_answer(self, frame: Frame, *, with_earlier: bool) -> Remark | None:
        if not self.questions:
            return None
        question, literal = self.questions[0]
        if not (literal or self.advise(question)):
            return None
        self.questions.popleft()
        question.frame, earlier = frame.picture, []
        for each in (
            list(self._scene_memory.questions)[-_EARLIER_QUESTIONS:] if with_earlier else ()
        ):
            answer = Message(role="assistant", content=[OutputText(each.answers[-1][1])])
            earlier += [unsaid(each.text), Entry("", answer)]
        delegated = question.text if question.script == _LOOKING_INTO_IT else None
        return Remark("query", [*earlier, question], frame, delegated=delegated)

    def _withdraw(self) -> None:
        self.query = ""
        if not self._alerts.standing.withdrawn:
            self._alerts.adopt("")

    def _queue(self, text: str, *, literal: bool = False) -> None:
        if len(self.questions) >= limits.WAITING_CUES:
            message = f"{limits.WAITING_CUES} questions are already waiting for their answers."
            raise RequestError(ErrorCode.RATE_LIMITED, message)
        self.questions.append((unsaid(text), literal))

    def _delegates(self, text: str, intent: Intent) -> bool:
        asks = intent in (Intent.OPEN, Intent.CHECK, Intent.OTHER)
        return asks and self._alerts.persona != "silent" and self._delegations.would_take(text)
