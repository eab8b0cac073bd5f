"""Acts on what a user says to a watch: a request, a withdrawal, or a question to answer once."""

from collections import deque
from itertools import takewhile
from weakref import WeakKeyDictionary

from antiphon_gateway.conversation.input.media import Frame, Media
from antiphon_gateway.conversation.state.history import Entry, History, unsaid
from antiphon_gateway.conversation.state.interpreter import Interpreter
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_gateway.conversation.watch.captioner import FrameCaptioner
from antiphon_gateway.conversation.watch.delegation import Delegations
from antiphon_gateway.conversation.watch.memory import SceneMemory
from antiphon_gateway.conversation.watch.recall import recall
from antiphon_gateway.conversation.watch.remarks import Remark
from antiphon_gateway.conversation.watch.requests import QUERY, StandingRequests
from antiphon_protocol import limits, link
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.ids import new_id
from antiphon_protocol.items import Message, OutputText
from antiphon_protocol.session import Watch, WatchRequest

_REFUSALS: dict[link.Intent, str] = {
    "unseen": "I can't watch for that, since it can't be seen in a picture.",
    "unclear": "I didn't understand what to watch for.",
}
_NO_REQUEST = "That doesn't ask me to watch for anything."
_TOO_LONG = f"The limit is {limits.REQUEST_CHARS:,} characters."
_LOOKING_INTO_IT = "Let me look into that."
_FULL = f"I'm already watching for {limits.WATCH_REQUESTS} things, so tell me which one to drop."
_NO_PICTURE = "Okay. I have no picture yet, so I'll watch once the camera is on."
_EARLIER_QUESTIONS = 2  # that go with a new one, where there is no other history
_UNREAD_TURNS = 8  # more at once are a history that a client has brought with it
_TALK = link.Interpreted("", 0, "talk")


class WatchDialogue:
    def __init__(
        self,
        out: Outbox,
        media: Media,
        requests: StandingRequests,
        memory: SceneMemory,
        captioner: FrameCaptioner,
        delegations: Delegations,
    ) -> None:
        self._media, self._requests, self._memory = media, requests, memory
        self._captioner, self._delegations = captioner, delegations
        self.interpreter = Interpreter(out)
        self._readings = WeakKeyDictionary[Entry, link.Interpreted | None]()
        self._unread: deque[Entry] = deque(maxlen=_UNREAD_TURNS)
        self.questions: deque[Entry] = deque()  # asked outside the conversation
        self.wants_notes = False  # an answer has been put off for them

    @property
    def is_reading(self) -> bool:
        return bool(self._unread or self._requests.state.unread)

    def ask(self, text: str, reading: link.Interpreted | None) -> None:
        """Queues words to be answered. With no reading, they get one first."""
        if len(self.questions) >= limits.WAITING_CUES:
            message = f"{limits.WAITING_CUES} questions are already waiting for their answers."
            raise RequestError(ErrorCode.RATE_LIMITED, message)
        self.questions.append(question := unsaid(text))
        self._readings[question] = reading

    def pass_over(self, history: History) -> None:
        """Keeps every turn so far, transcribed or not, from changing a request set after it."""
        self._unread.clear()
        for entry in history.entries:
            self._readings[entry] = self._readings.get(entry) or _TALK

    def hear(self, history: History) -> None:
        turns = (
            e for e in reversed(history.entries) if e.role == "user" and not e.awaits_transcript
        )
        for turn in reversed([*takewhile(lambda each: each not in self._readings, turns)]):
            self._readings[turn] = None if turn.text else _TALK
            self._unread.extend([turn] * bool(turn.text))

    def read(self, watch: Watch, spoken: str) -> None:
        """Has the next words read. Those `spoken` up to a pause may be a turn in a moment."""
        while turn := next(
            (e for e in (*self._unread, *self.questions) if not self._readings[e]), None
        ):
            if not (reading := self.interpreter.reading(self._as_turn(turn.text))):
                return
            self._readings[turn] = reading
            if turn in self._unread:
                self._unread.remove(turn)
            elif reading.intent == "watch":  # outside a conversation, one request stands at a time
                reading.ends = [each.text for each in self._requests.all]
            turn.script = self._obey(turn.text, reading, watch) or turn.script
            self._end_reading(None)
        if spoken:
            self.interpreter.reading(self._as_turn(spoken))
        else:
            self._read_queries(watch)

    def advise(self, turn: Entry) -> bool:
        """Gives a turn that is for the watch its answer or its notes. False means not yet."""
        if turn in self._unread or (turn in self.questions and not self._readings[turn]):
            return False
        if turn.script is not None or turn.briefing or not (reading := self._readings.get(turn)):
            return True
        if reading.intent == "past" and self._memory.frame_count:
            self.wants_notes = self._captioner.is_awaited()
            if self.wants_notes:
                return False
            recall(turn, self._memory, retells=not self._captioner.engine.is_tiny)
        elif reading.work and self._delegations.takes(reading.work):
            turn.script = _LOOKING_INTO_IT
            self._delegations.submit(turn.text, "", reading.work)
        return True

    def next_answer(self, frame: Frame, *, with_earlier: bool) -> Remark | None:
        if not self.questions or not self.advise(self.questions[0]):
            return None
        question = self.questions.popleft()
        question.frame, earlier = frame.picture, []
        for each in list(self._memory.questions)[-_EARLIER_QUESTIONS:] if with_earlier else ():
            answer = Message(role="assistant", content=[OutputText(each.answers[-1][1])])
            earlier += [unsaid(each.text), Entry("", answer)]
        delegated = question.text if question.script == _LOOKING_INTO_IT else None
        return Remark("query", [*earlier, question], frame, delegated=delegated)

    def _as_turn(self, text: str) -> link.Interpret:
        standing = tuple(each.text for each in self._requests.all)
        words = text[-limits.REQUEST_CHARS :].strip()
        return link.Interpret("", 0, words, "turn", standing, self._delegations.is_offered)

    def _obey(self, words: str, reading: link.Interpreted, watch: Watch) -> str | None:
        """Changes the requests as a turn asks. Returns the answer, unless the model is to."""
        requests, words = self._requests, words[-limits.REQUEST_CHARS :]
        ended = [each.given.id for each in requests.all if each.text in (*reading.ends, words)]
        if reading.intent == "stop":
            ended += requests.state.unread
            requests.remove(ended, watch)
            requests.state.is_withdrawn = not requests.all
            if requests.all and not ended:
                return "I wasn't watching for that."
            stopped = "Okay, I've stopped watching" + (" for that." if requests.all else ".")
            return stopped if ended or self._memory.frame_count else None
        if reading.intent != "watch":
            return _REFUSALS.get(reading.intent)
        if len(requests.all) + len(requests.state.unread) - len(ended) >= limits.WATCH_REQUESTS:
            return _FULL
        requests.remove(ended, watch)
        requests.add(WatchRequest(id=new_id("watch"), query=words), reading.rule, watch)
        return "Okay, I'm watching." if self._media.newest else _NO_PICTURE

    def _read_queries(self, watch: Watch) -> None:
        requests = self._requests
        while given := next(iter(requests.state.unread.values()), None):
            text, is_query = given.query or "", given.id == QUERY
            asked = link.Interpret("", 0, text, "query", (), self._delegations.is_offered)
            is_long = len(text) > limits.REQUEST_CHARS
            if not (reading := _TALK if is_long else self.interpreter.reading(asked)):
                return
            del requests.state.unread[given.id]
            if self.interpreter.failure:
                requests.refuse(given, "", watch)
            self._end_reading("session.watch")
            if reading.intent == "watch":
                requests.add(given, reading.rule)
            elif is_long:
                raise requests.refuse(given, _TOO_LONG, watch)
            elif not is_query or reading.intent in _REFUSALS:
                raise requests.refuse(given, _REFUSALS.get(reading.intent, _NO_REQUEST), watch)
            elif reading.intent == "stop":
                requests.remove([QUERY, *requests.state.standing], watch)
            else:
                self.ask(text, reading)

    def _end_reading(self, param: str | None) -> None:
        failure = self.interpreter.failure
        self.interpreter.stop()
        if failure:
            message = f"The request could not be read. {failure}"
            raise RequestError(ErrorCode.ENGINE_ERROR, message, param)
