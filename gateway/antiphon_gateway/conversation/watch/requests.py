"""Takes what a user says to a watch: a request to keep, or a question to answer once."""

from collections import deque
from itertools import takewhile
from weakref import WeakSet

from antiphon_gateway.conversation.input.media import Frame
from antiphon_gateway.conversation.state.context import unsaid
from antiphon_gateway.conversation.state.history import Entry, History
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
        judge: AlertPolicy,
        scene_memory: SceneMemory,
        captioner: FrameCaptioner,
        errands: Delegations,
    ) -> None:
        self._judge, self._scene_memory, self._captioner, self._errands = (
            judge,
            scene_memory,
            captioner,
            errands,
        )
        self._heard = WeakSet[Entry]()  # turns that have had their effect, or come too late
        self.query = ""  # the last that was set, so that the same again changes nothing
        self.questions: deque[tuple[Entry, bool]] = deque()  # and whether it is for the model alone
        self.wants_notes = False  # an answer is waiting for them

    def set_query(self, text: str, *, gate_converses: bool) -> None:
        if (text := text.strip()) == self.query:
            return
        self.query, intent = text, intent_of(text)
        is_question = intent in (Intent.RECALL, Intent.OPEN) or self._delegates(text, intent)
        if intent is Intent.STOP or not text:
            self._withdraw()
        elif is_question and not gate_converses:
            self._queue(text)
        elif text != self._judge.standing.request:
            self._judge.adopt(text)

    def ask(self, text: str, *, gate_is_trained: bool) -> None:
        """A trained gate needs no request, so with one the words are only ever a question."""
        intent = intent_of(text)
        self._queue(text, literal=gate_is_trained or intent is Intent.NARRATE)
        if intent is Intent.STOP and not gate_is_trained:
            self._withdraw()
        elif intent in _KEPT and not gate_is_trained:
            self._judge.adopt(text)

    def pass_over(self, history: History) -> None:
        """No turn so far, transcribed or not, can change a query that was set after it."""
        self._heard.update(history.entries)

    def hear(self, history: History) -> None:
        """Unless a query is the request, the user's latest turn that asks for a watch is."""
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
        if self.query and self.query == self._judge.standing.request:
            return
        if intent in _KEPT:
            self._judge.adopt(turn.text)
        elif intent is Intent.CHECK and self._judge.standing.intent not in _KEPT:
            self._judge.adopt(turn.text, answered=True)

    def advise(self, turn: Entry) -> bool:
        """Give a turn its answer or its notes, if it is one for the watch. False means not yet."""
        if turn.script is not None or turn.briefing:
            return True
        text, request = turn.text, self._judge.standing.request
        intent = intent_of(text)
        if intent is Intent.RECALL:
            self.wants_notes = self._captioner.is_awaited()
            if self.wants_notes:
                return False
            recall(turn, self._scene_memory)
        elif intent in _KEPT and text == request:
            turn.script = "Okay, I'm watching."
        elif intent is Intent.STOP and not request:
            turn.script = "Okay, I've stopped watching."
        elif self._delegates(text, intent):
            turn.script = _LOOKING_INTO_IT
            self._errands.submit(text, "")
        return True

    def next_answer(self, sight: Frame, *, with_earlier: bool) -> Remark | None:
        if not self.questions:
            return None
        question, literal = self.questions[0]
        if not (literal or self.advise(question)):
            return None
        self.questions.popleft()
        question.frame, earlier = sight.picture, []
        for each in (
            list(self._scene_memory.questions)[-_EARLIER_QUESTIONS:] if with_earlier else ()
        ):
            answer = Message(role="assistant", content=[OutputText(each.answers[-1][1])])
            earlier += [unsaid(each.text), Entry("", answer)]
        delegated = question.text if question.script == _LOOKING_INTO_IT else None
        return Remark("query", [*earlier, question], sight, delegated=delegated)

    def _withdraw(self) -> None:
        self.query = ""
        if not self._judge.standing.withdrawn:
            self._judge.adopt("")

    def _queue(self, text: str, *, literal: bool = False) -> None:
        if len(self.questions) >= limits.WAITING_CUES:
            message = f"{limits.WAITING_CUES} questions are already waiting for their answers."
            raise RequestError(ErrorCode.RATE_LIMITED, message)
        self.questions.append((unsaid(text), literal))

    def _delegates(self, text: str, intent: Intent) -> bool:
        asks = intent in (Intent.OPEN, Intent.CHECK, Intent.OTHER)
        return asks and self._judge.persona != "silent" and self._errands.would_take(text)
