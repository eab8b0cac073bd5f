"""The user's spoken turns: what the engine hears, as events and items."""

from collections.abc import Callable
from dataclasses import dataclass, field

from antiphon_gateway.conversation.backchannel import is_backchannel
from antiphon_gateway.conversation.editing import announce
from antiphon_gateway.conversation.history import Entry, History
from antiphon_gateway.conversation.outbox import Outbox
from antiphon_protocol import limits, link
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.ids import new_id
from antiphon_protocol.items import InputAudio, Message
from antiphon_protocol.session import SemanticVad, Session

_LONGEST_BACKCHANNEL_MS = 1_200
_ANSWER_SECONDS = 0.5  # this near to a reply's end, "yeah" answers it


@dataclass
class _Turn:
    entry: Entry = field(
        default_factory=lambda: Entry(new_id("item"), Message(role="user", content=[InputAudio()]))
    )
    start_ms: int = 0
    announced: bool = False
    held: bool = False  # it is over a reply, and may be no interruption
    ignorable: bool = False  # it was none, when the speaker last paused
    sent: str = ""  # in transcription deltas
    seconds: float = 0.0


class Turns:
    def __init__(self, out: Outbox, history: History) -> None:
        self._out, self._history = out, history
        self._open: _Turn | None = None
        self._untranscribed: dict[int, _Turn] = {}
        self._engine_began_ms = 0  # on the session's audio clock
        self.pause: link.Transcript | None = None  # the words so far, while the speaker is quiet
        self.unanswered: list[Entry] = []  # turns that are owed a response
        self.last_heard: link.Transcript | None = None  # the latest turn's text, as it first came
        self.last_committed: Entry | None = None
        self._ended_unasked = False  # a turn has ended by itself since the last commit
        self._commit_had_speech = False
        self.language: str | None = None
        self.on_words: Callable[[Entry], None] = lambda _: None

    @property
    def speaking(self) -> bool:
        return self._open is not None and not self._open.held

    @property
    def has_floor(self) -> bool:
        """The user is speaking, or is owed an answer."""
        return bool(self._open or self.unanswered)

    def handle(self, report: link.TurnEvent, settings: Session, now: float) -> bool:
        """Returns whether the user has just taken the floor."""
        turn = self._open
        match report:
            case link.SpeechBegan():
                self._open = turn = _Turn(start_ms=self._engine_began_ms + report.start_ms)
                # Clients stop playing at `speech_started`, so it must wait for the words.
                semantic = isinstance(settings.audio.input.turn_detection, SemanticVad)
                turn.held = semantic and self._history.seconds_to_play(now) > 0
                if not turn.held:
                    return self._take_floor(turn, settings)
                self._out.command(link.Glimpse(self._out.session))
            case link.SpeechResumed() if turn and turn.held:
                turn.ignorable = False
                self._out.command(link.Glimpse(self._out.session))
            case link.SpeechResumed():
                self.pause = self.last_heard = None
            case link.Partial() if turn and turn.held:
                long = report.text and report.spoken_ms >= _LONGEST_BACKCHANNEL_MS
                if long or not is_backchannel(report.text, clear=report.clear, unfinished=True):
                    return self._take_floor(turn, settings)
            case link.Partial() if turn and settings.type == "transcription":
                self._send_words(turn, report.settled)
            case link.Transcript(final=False) if turn:
                return self._paused(turn, report, settings, now)
            case link.TurnEnded():
                return self._ended(turn or _Turn(), report, settings)
            case link.Transcript(final=True) if report.turn in self._untranscribed:
                turn = self._untranscribed.pop(report.turn)
                self._transcribed(turn, report, settings)
                self.on_words(turn.entry)
        return False

    def expect_commit(self, wants_answer: bool | None) -> Callable[[], None]:
        """What to do once the engine has taken a commit. `wants_answer` is None for GA's."""
        before = self.last_committed

        def check() -> None:
            entry, trails = self.last_committed, self._ended_unasked and wants_answer is not None
            self._ended_unasked = False
            if entry and entry is not before:
                if wants_answer and (self._commit_had_speech or not trails):
                    self.unanswered.append(entry)
            elif not trails:
                message = f"The buffer holds less than {limits.SHORTEST_COMMIT_MS} ms of audio."
                raise RequestError(ErrorCode.COMMIT_EMPTY, message)

        return check

    def time_out(self, settings: Session, start_ms: int, end_ms: int) -> None:
        """Make a turn of the user's silence."""
        turn = _Turn(seconds=(end_ms - start_ms) / 1000)
        turn.entry.stand_in = (
            "(The user has said nothing for a while. Ask if they are still there.)"
        )
        self._out.emit(server.TimeoutTriggered(turn.entry.id, start_ms, end_ms))
        self._commit(turn)
        self._transcribed(turn, link.Transcript("", -1, "", final=True), settings)
        if (vad := settings.audio.input.turn_detection) and vad.create_response:
            self.unanswered.append(turn.entry)

    def clear(self) -> None:
        self._open = self.pause = None

    def engine_lost(self, settings: Session, clock_ms: int) -> None:
        self._engine_began_ms = clock_ms
        if self._open and self._open.announced:
            self._ended(self._open, link.TurnEnded("", -1, 0, 0.0, committed=False), settings)
        self.clear()
        for number, turn in self._untranscribed.items():
            lost = link.Transcript("", number, "", final=True, failed=True)
            self._transcribed(turn, lost, settings)
        self._untranscribed.clear()

    def _take_floor(self, turn: _Turn, settings: Session) -> bool:
        turn.held = turn.ignorable = False
        self.last_heard = None
        if settings.audio.input.turn_detection:
            turn.announced = True
            self._out.emit(server.SpeechStarted(turn.entry.id, turn.start_ms))
        return True

    def _paused(self, turn: _Turn, report: link.Transcript, settings: Session, now: float) -> bool:
        if turn.held and not report.failed and is_backchannel(report.text, clear=report.clear):
            turn.ignorable = self._history.seconds_to_play(now) > _ANSWER_SECONDS or not report.text
        if turn.ignorable:
            return False
        took_floor = turn.held and self._take_floor(turn, settings)
        self.pause = self.last_heard = report
        return took_floor

    def _ended(self, turn: _Turn, report: link.TurnEnded, settings: Session) -> bool:
        self.clear()
        if turn.ignorable and not report.committed:
            return False
        took_floor = turn.held and self._take_floor(turn, settings)
        if turn.announced:
            end_ms = self._engine_began_ms + report.end_ms
            self._out.emit(server.SpeechStopped(turn.entry.id, end_ms))
        turn.seconds, self._untranscribed[report.turn] = report.seconds, turn
        self._commit(turn)
        vad = settings.audio.input.turn_detection
        if report.committed:
            self.last_committed, self._commit_had_speech = turn.entry, turn.announced
        elif vad:
            self._ended_unasked = True
            if vad.create_response and settings.type == "realtime":
                self.unanswered.append(turn.entry)
        return took_floor

    def _commit(self, turn: _Turn) -> None:
        entry = turn.entry
        entry.awaits_transcript = True
        self._history.add(entry)
        self._out.emit(server.AudioCommitted(entry.id, self._history.previous_id(entry)))
        announce(self._out, self._history, entry)

    def _transcribed(self, turn: _Turn, report: link.Transcript, settings: Session) -> None:
        entry = turn.entry
        entry.set_content(InputAudio(transcript=report.text))
        entry.awaits_transcript = False
        self.language = report.language or self.language
        if self.last_heard is None or self.last_heard.turn != report.turn or report.failed:
            self.last_heard = report
        if not settings.audio.input.transcription:
            return
        if report.failed:
            cause = "The engine could not transcribe the audio."
            error = {"type": "server_error", "code": ErrorCode.ENGINE_ERROR, "message": cause}
            self._out.emit(server.TranscriptionFailed(error, item_id=entry.id))
            return
        self._send_words(turn, report.text)
        usage = {"type": "duration", "seconds": round(turn.seconds, 3)}
        completed = server.TranscriptionCompleted(report.text, usage, item_id=entry.id)
        if report.language:
            completed.languages = [{"code": report.language}]
        self._out.emit(completed)

    def _send_words(self, turn: _Turn, words: str) -> None:
        if words != turn.sent and words.startswith(turn.sent):
            delta, turn.sent = words.removeprefix(turn.sent), words
            self._out.emit(server.TranscriptionDelta(delta, item_id=turn.entry.id))
