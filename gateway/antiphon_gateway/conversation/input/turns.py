"""Makes events and items of the user's spoken turns, as the engine hears them."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from antiphon_gateway.conversation.input.audio_replay import AudioReplayBuffer
from antiphon_gateway.conversation.state import engine_requests
from antiphon_gateway.conversation.state.history import Entry, History
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_protocol import limits, link
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.ids import new_id
from antiphon_protocol.items import InputAudio, Message
from antiphon_protocol.session import SemanticVad, Session

_LONGEST_BACKCHANNEL_MS = 1_200
_ASKED_CHARS = 400
_ANSWER_SECONDS = 0.5  # this near to a reply's end, "yeah" answers it
_NO_WORDS = link.Transcript("", -1, "", final=True)
_LOST = link.Transcript("", -1, "", final=True, failure="The turn was lost with its engine.")


@dataclass
class _Turn:
    entry: Entry = field(
        default_factory=lambda: Entry(new_id("item"), Message(role="user", content=[InputAudio()]))
    )
    start_ms: int = 0  # of its sound, on the audio clock
    told_ms: int = 0  # its start for the client, with the padding
    end_ms: int = 0
    carried: bool = False  # from a lost engine, and the new one has not found it yet
    announced: bool = False
    held: bool = False  # it is over a reply, and may be no interruption
    ignorable: bool = False  # it was none, when the speaker last paused
    words: str = ""  # so far, as they are likely to stand
    sent: str = ""  # in transcription deltas
    seconds: float = 0.0


class Turns:
    def __init__(
        self,
        out: Outbox,
        history: History,
        audio: AudioReplayBuffer,
        on_words: Callable[[Entry], None],
    ) -> None:
        self._out, self._history, self._audio = out, history, audio
        self._open: _Turn | None = None
        self._untranscribed: dict[int, _Turn] = {}
        self._replayed: deque[_Turn] = deque()  # ended turns that a new engine has yet to number
        self._engine_began_ms = 0  # on the session's audio clock
        self._buffer_ms = 0  # where the last turn ended, or the buffer was cleared
        self.pause: link.Transcript | None = None  # the words so far, while the speaker is quiet
        self._unanswered: list[Entry] = []  # turns that are owed a response
        self.last_heard: link.Transcript | None = None  # the latest turn's text, as it first came
        self.last_committed: Entry | None = None
        self._ended_unasked = False  # a turn has ended by itself since the last commit
        self._commit_had_speech = False
        self.language: str | None = None
        self._on_words = on_words
        self._asked = ""  # as the engine has been told

    @property
    def speaking(self) -> bool:
        return self._open is not None and not self._open.held

    @property
    def words_so_far(self) -> str | None:
        """These are the words of a user who is speaking, or None if nobody is."""
        return self._open.words if self._open and self.speaking else None

    @property
    def has_floor(self) -> bool:
        """Says whether the user is speaking, or is owed an answer."""
        return bool(self._open or self._unanswered)

    @property
    def unfinished(self) -> list[_Turn]:
        return [*self._untranscribed.values(), *self._replayed, *filter(None, [self._open])]

    def handle(self, report: link.TurnEvent, settings: Session, now: float) -> bool:
        """Returns whether the user has just taken the floor."""
        turn = self._open
        match report:
            case link.Transcript(final=True) if report.turn in self._untranscribed:
                turn = self._untranscribed.pop(report.turn)
                self._transcribed(turn, report, settings)
                self._on_words(turn.entry)
            case _ if self._replayed:  # the client has been told of these already
                if isinstance(report, link.TurnEnded):
                    self._untranscribed[report.turn] = self._replayed.popleft()
            case link.SpeechBegan() if turn and turn.carried:
                turn.carried = False
            case link.SpeechBegan():
                told_ms = self._engine_began_ms + report.start_ms
                self._open = turn = _Turn(start_ms=self._kept_from(told_ms), told_ms=told_ms)
                # Clients stop playing at `speech_started`, so it must wait for the words.
                semantic = isinstance(settings.audio.input.turn_detection, SemanticVad)
                turn.held = semantic and self._history.seconds_to_play(now) > 0
                if not turn.held:
                    return self._take_floor(turn, settings)
                self._out.command(link.RequestPartial(self._out.session))
            case link.SpeechResumed() if turn and turn.held:
                turn.ignorable = False
                self._out.command(link.RequestPartial(self._out.session))
            case link.SpeechResumed():
                self.pause = self.last_heard = None
            case link.Partial() if turn and turn.held:
                long = report.text and report.spoken_ms >= _LONGEST_BACKCHANNEL_MS
                if long or not report.is_backchannel:
                    return self._take_floor(turn, settings)
            case link.Partial() if turn:
                turn.words = report.text.rpartition(" ")[0]  # the last may be cut off
                if settings.audio.input.transcription or settings.type == "transcription":
                    self._send_words(turn, report.settled)
            case link.Transcript(final=False) if turn:
                return self._paused(turn, report, settings, now)
            case link.TurnEnded():
                turn = turn or _Turn(start_ms=self._kept_from(self._buffer_ms))
                return self._ended(turn, report, settings)
        return False

    def tell_question(self, settings: Session) -> None:
        """Tells the engine the assistant's latest words, by which it judges the next pauses."""
        last = self._history.live[-1] if self._history.live else None
        if not isinstance(settings.audio.input.turn_detection, SemanticVad) or not last:
            return
        is_reply = last.role == "assistant" and last.is_final and not last.use
        if is_reply and (asked := last.text[-_ASKED_CHARS:]) != self._asked:
            self._asked = asked
            self._out.command(link.Asked(self._out.session, asked))

    def expect_commit(self, wants_answer: bool | None) -> Callable[[], None]:
        """Returns what to do once the engine has taken a commit. GA's has no `wants_answer`."""
        before = self.last_committed

        def check() -> None:
            entry, trails = self.last_committed, self._ended_unasked and wants_answer is not None
            self._ended_unasked = False
            if entry and entry is not before:
                if wants_answer and (self._commit_had_speech or not trails):
                    self._unanswered.append(entry)
            elif not trails:
                message = f"The buffer holds less than {limits.SHORTEST_COMMIT_MS} ms of audio."
                raise RequestError(ErrorCode.COMMIT_EMPTY, message)

        return check

    def take_unanswered(self) -> list[Entry]:
        taken, self._unanswered = self._unanswered, []
        return taken

    def owe_again(self, turns: list[Entry]) -> None:
        self._unanswered += turns

    def time_out(self, settings: Session, start_ms: int, end_ms: int) -> None:
        """Makes a turn of the user's silence."""
        turn = _Turn(seconds=(end_ms - start_ms) / 1000)
        turn.entry.stand_in = (
            "(The user has said nothing for a while. Ask if they are still there.)"
        )
        self._out.emit(server.TimeoutTriggered(turn.entry.id, start_ms, end_ms))
        self._commit(turn)
        self._transcribed(turn, _NO_WORDS, settings)
        vad = settings.audio.input.turn_detection
        if vad and vad.create_response and settings.type == "realtime":
            self._unanswered.append(turn.entry)

    def clear(self) -> None:
        self._open = self.pause = None
        self._buffer_ms = self._audio.ms

    def forget_heard(self, unread_bytes: int) -> None:
        starts = (turn.start_ms for turn in self.unfinished)
        self._audio.forget_heard(unread_bytes, min(starts, default=None))

    def engine_lost(self, settings: Session) -> None:
        """Keeps the turns whose sound can be replayed to the next engine, and fails the others."""
        ended, kept_ms = [*self._untranscribed.values(), *self._replayed], self._audio.start_ms
        self._untranscribed, self._replayed, self.pause, self._asked = {}, deque(), None, ""
        for turn in ended:
            if kept_ms <= turn.start_ms <= turn.end_ms - limits.SHORTEST_COMMIT_MS:
                self._replayed.append(turn)
            else:
                self._transcribed(turn, _LOST, settings)
        if self._open and self._open.start_ms < kept_ms:
            self._give_up(self._open, _LOST, settings)
        elif self._open:
            self._open.carried = True

    def replay(self, settings: Session) -> list[link.InputCommand]:
        """Returns what a new engine must be sent, to be where the last one was."""
        session, commands = self._out.session, list[link.InputCommand]()

        def sound(start_ms: int, end_ms: int | None = None) -> list[link.Audio]:
            pieces = self._audio.between(start_ms, end_ms)
            return [link.Audio(session, format, data=data) for format, data in pieces]

        listen = engine_requests.listening(settings)
        by_commit = msgspec.structs.replace(listen, silence_ms=None, eagerness=None, live=False)
        for turn in self._replayed:
            commands += [by_commit, *sound(turn.start_ms, turn.end_ms), link.Commit(session)]
        start_ms = self._open.start_ms if self._open else self._kept_from(self._buffer_ms)
        self._engine_began_ms = start_ms - sum(t.end_ms - t.start_ms for t in self._replayed)
        return [*commands, listen, *sound(start_ms)]

    def replayed(self, settings: Session) -> None:
        """Ends the replay. What the new engine did not take for speech was none."""
        while self._replayed:
            self._transcribed(self._replayed.popleft(), _NO_WORDS, settings)
        if self._open and self._open.carried:
            self._give_up(self._open, _NO_WORDS, settings)

    def _kept_from(self, ms: int) -> int:
        return max(ms, self._audio.start_ms)

    def _give_up(self, turn: _Turn, words: link.Transcript, settings: Session) -> None:
        self._open = None
        if turn.announced:
            end_ms = self._audio.ms - self._engine_began_ms
            self._ended(turn, link.TurnEnded("", -1, end_ms, 0.0, committed=False), settings)
            self._transcribed(self._untranscribed.pop(-1), words, settings)

    def _take_floor(self, turn: _Turn, settings: Session) -> bool:
        turn.held = turn.ignorable = False
        self.last_heard = None
        if settings.audio.input.turn_detection:
            turn.announced = True
            self._out.emit(server.SpeechStarted(turn.entry.id, turn.told_ms))
        return True

    def _paused(self, turn: _Turn, report: link.Transcript, settings: Session, now: float) -> bool:
        if turn.held and not report.failure and report.is_backchannel:
            turn.ignorable = self._history.seconds_to_play(now) > _ANSWER_SECONDS or not report.text
        if turn.ignorable:
            return False
        took_floor = turn.held and self._take_floor(turn, settings)
        self.pause = self.last_heard = report
        turn.words = report.text
        return took_floor

    def _ended(self, turn: _Turn, report: link.TurnEnded, settings: Session) -> bool:
        self._open = self.pause = None
        turn.end_ms = self._buffer_ms = self._engine_began_ms + report.end_ms
        if turn.ignorable and not report.committed:
            return False
        took_floor = turn.held and self._take_floor(turn, settings)
        if turn.announced:
            self._out.emit(server.SpeechStopped(turn.entry.id, turn.end_ms))
        turn.seconds, self._untranscribed[report.turn] = report.seconds, turn
        self._commit(turn)
        vad = settings.audio.input.turn_detection
        if report.committed:
            self.last_committed, self._commit_had_speech = turn.entry, turn.announced
        elif vad:
            self._ended_unasked = True
            if vad.create_response and settings.type == "realtime":
                self._unanswered.append(turn.entry)
        return took_floor

    def _commit(self, turn: _Turn) -> None:
        entry = turn.entry
        entry.awaits_transcript = True
        self._history.add(entry)
        self._out.emit(server.AudioCommitted(entry.id, self._history.previous_id(entry)))
        self._history.announce(entry)

    def _transcribed(self, turn: _Turn, report: link.Transcript, settings: Session) -> None:
        entry = turn.entry
        entry.set_content(InputAudio(transcript=report.text))
        entry.sounds[0] = report.sound if report.text else None  # a cough is not read
        entry.awaits_transcript = False
        self.language = report.language or self.language
        if self.last_heard is None or self.last_heard.turn != report.turn or report.failure:
            self.last_heard = report
        if not settings.audio.input.transcription:
            return
        if cause := report.failure:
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
        if not words.startswith(turn.sent):
            # A caption cannot be taken back, so only the completed transcript has the correction.
            words = " ".join([turn.sent, *words.split()[len(turn.sent.split()) :]])
        if words != turn.sent:
            delta, turn.sent = words.removeprefix(turn.sent), words
            self._out.emit(server.TranscriptionDelta(delta, item_id=turn.entry.id))
