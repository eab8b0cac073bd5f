"""The listen loop: audio in; the edges of speech, ends of turns and transcripts out."""

import asyncio
import logging
import time
from collections.abc import Callable

import msgspec
import numpy as np

from antiphon_engine.interfaces import HEARING_RATE, VAD_WINDOW, Heard, Models, Segment
from antiphon_engine.listen import end_of_turn
from antiphon_engine.listen.segmenter import (
    LEAD_IN,
    LONGEST_SEGMENT,
    SURE_SCORE,
    TAPE_LENGTH,
    AudioRingBuffer,
    Began,
    Paused,
    Resumed,
    TurnDetector,
    milliseconds,
    quietest,
    samples,
)
from antiphon_engine.listen.turn_audio import Sounds, TurnSound
from antiphon_engine.listen.utterance import Transcription, Utterance
from antiphon_engine.media.pcm import Resampler, from_bytes
from antiphon_engine.scheduling.job_control import JobControl
from antiphon_engine.scheduling.tasks import SessionTask, SessionTasks
from antiphon_engine.util import Floats
from antiphon_protocol import limits, link
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.errors import RequestError

_log = logging.getLogger(__name__)

_SLICE_BYTES = 8_192  # of audio scored before other sessions get a turn
_BACKLOG = 4  # segments awaiting transcription, beyond which the sender waits
_STALL_SECONDS = 1.0
_LIVE_GLIMPSE = samples(700)
_ASKED_GLIMPSE = samples(200)
_ASKED_GLIMPSES = 6


class Listener:
    def __init__(
        self,
        settings: link.Listen,
        models: Models,
        work: SessionTasks,
        report: Callable[[link.TurnEvent], None],
        sounds: Sounds | None = None,
    ) -> None:
        """Given `sounds`, it keeps each turn's there."""
        self._models, self._work, self._report, self._sounds = models, work, report, sounds
        self._session = settings.session
        self._resampler = Resampler(HEARING_RATE, HEARING_RATE)
        self._score = models.detector.open()
        self._detector = TurnDetector()
        self._tape = AudioRingBuffer(TAPE_LENGTH)
        self._scored = 0  # the offset up to which windows have been scored
        self._sure_at = 0  # and that of the last window that was surely speech
        self._last_arrival = 0.0
        self._language = models.voices.all[0].language  # the one most lately heard
        self._transcribing: list[Transcription] = []
        self._last_final: SessionTask[Heard] | None = None
        self._judged = False  # the words of this pause have set the silence
        self._buffer_start = self._spoke_at = self._glimpsed_at = self._glimpses_asked = 0
        self.configure(settings)
        self._begin_turn(0, 0)

    def configure(self, settings: link.Listen) -> None:
        self._settings, self._detector.threshold = settings, settings.threshold
        self._expect_silence(None)

    async def hear(self, data: bytes, format: AudioFormat) -> None:
        if format.hertz != self._resampler.source_rate:
            self._tape.append(self._resampler.flush())
            self._resampler = Resampler(format.hertz, HEARING_RATE)
        for start in range(0, len(data), _SLICE_BYTES):
            if start:
                await asyncio.sleep(0)
            piece = from_bytes(data[start : start + _SLICE_BYTES], format.type)
            self._tape.append(self._resampler.convert(piece))
            await self._scan()
            self._transcribing = [job for job in self._transcribing if not job.task.done()]
            if len(self._transcribing) > _BACKLOG:
                await asyncio.wait([self._transcribing[0].task])
        self._last_arrival = time.monotonic()

    @property
    def max_wait(self) -> float | None:
        """Seconds until a turn whose audio has stopped arriving should be given up on."""
        if self._detector.ends_at is None:
            return None
        return self._last_arrival + self._silence_left + _STALL_SECONDS - time.monotonic()

    def give_up(self) -> None:
        self._end_turn(self._tape.end, committed=False)

    def commit(self) -> bool:
        """End the turn here, if there is enough audio for one."""
        # The resampler holds back up to 2 ms.
        if milliseconds(self._tape.end - self._buffer_start) + 3 < limits.SHORTEST_COMMIT_MS:
            return False
        self._end_turn(self._tape.end, committed=True)
        return True

    def clear(self) -> None:
        self._utterance.abandon()
        self._begin_turn(self._utterance.turn + 1, self._tape.end)

    def glimpse(self) -> None:
        self._glimpses_asked = _ASKED_GLIMPSES

    @property
    def _silence_left(self) -> float:
        return max(0, (self._detector.ends_at or 0) - self._tape.end) / HEARING_RATE

    def _expect_silence(self, heard: Heard | None) -> None:
        silence_ms, eagerness = self._settings.silence_ms, self._settings.eagerness
        if eagerness:
            silence_ms = end_of_turn.silence_ms(heard, eagerness)
        self._detector.silence = None if silence_ms is None else samples(silence_ms)
        self._judged = heard is not None or eagerness is None

    async def _scan(self) -> None:
        while True:
            end, ends_at = self._scored + VAD_WINDOW, self._detector.ends_at
            if ends_at is not None and ends_at < end and ends_at <= self._tape.end:
                if not self._judged and (so_far := self._utterance.so_far):
                    # Waiting here keeps the turn on the audio's clock, however fast that comes.
                    self._expect_silence(await asyncio.shield(so_far.task))
                    continue
                self._end_turn(ends_at, committed=False)
            if end > self._tape.end:
                return
            window, self._scored = self._tape.read(self._scored, end), end
            power = float(np.square(window).mean())
            if (score := self._score(window)) >= SURE_SCORE:
                self._sure_at = end
            match self._detector.window(score, power, end):
                case Began(at):
                    self._began(at)
                case Paused(at):
                    self._utterance.pause(at, self._quiet_ms(at))
                case Resumed(at):
                    self._spoke_at = self._glimpsed_at = at
                    self._utterance.resume(at)
                    self._expect_silence(None)
                    self._report(link.SpeechResumed(self._session))
            if self._detector.is_pausing(end):
                self._work.expect_urgent()
            if self._detector.voice_end is not None and self._utterance.so_far is None:
                self._speaking(end)

    def _began(self, at: int) -> None:
        self._spoke_at = self._glimpsed_at = at
        self._utterance.segment_start = max(self._buffer_start, at - LEAD_IN)
        if self._settings.silence_ms is not None:
            self._buffer_start = max(self._buffer_start, at - samples(self._settings.padding_ms))
        self._report(link.SpeechBegan(self._session, milliseconds(self._buffer_start)))

    def _speaking(self, end: int) -> None:
        if end - self._utterance.segment_start >= LONGEST_SEGMENT:
            self._utterance.cut(quietest(self._tape, end), end)
            return
        live, waited = self._settings.live, end - self._glimpsed_at
        if (self._glimpses_asked and waited >= _ASKED_GLIMPSE) or (
            live and waited >= _LIVE_GLIMPSE
        ):
            self._glimpsed_at, self._glimpses_asked = end, max(0, self._glimpses_asked - 1)
            self._utterance.glimpse(end, end - self._spoke_at, settles=live)

    def _quiet_ms(self, at: int) -> int:
        return milliseconds(at - (self._detector.voice_end or at))

    def _end_turn(self, at: int, *, committed: bool) -> None:
        said = self._utterance
        # A commit is transcribed even if the detector heard nothing in it.
        said.segment_start = max(said.segment_start, at - LONGEST_SEGMENT - samples(2_000))
        seconds = (at - self._buffer_start) / HEARING_RATE
        self._report(link.TurnEnded(self._session, said.turn, milliseconds(at), seconds, committed))
        self._last_final = said.finish(at, self._quiet_ms(said.paused_at if said.so_far else at))
        self._last_final.task.add_done_callback(self._note_language)
        self._begin_turn(said.turn + 1, at)

    def _note_language(self, task: asyncio.Task[Heard]) -> None:
        if not task.cancelled():
            self._language = task.result().language or self._language

    def _begin_turn(self, turn: int, at: int) -> None:
        self._detector.reset()
        self._expect_silence(None)
        self._buffer_start, self._glimpses_asked = at, 0
        self._utterance: Utterance = Utterance(
            self._session,
            turn,
            at,
            self._last_final,
            self._work,
            self._transcribe,
            self._report,
            TurnSound(self._sounds, self._tape),
        )

    def _transcribe(self, start: int, end: int, opening: str, is_glimpse: bool) -> Transcription:
        segment = Segment(
            self._tape.read(start, end),
            languages=self._settings.languages,
            likely_language=self._language,
            prompt=self._settings.prompt,
            opening=opening,
            is_glimpse=is_glimpse,
            surely_speech=self._sure_at > start,
        )

        async def run(control: JobControl) -> Heard:
            try:
                return await self._models.transcriber.transcribe(segment, control)
            except RequestError as error:
                return Heard("", failure=error.message)
            except Exception:
                _log.exception("Transcription failed")
                return Heard("", failure="The engine could not transcribe the audio.")

        urgent = is_glimpse and not self._settings.live  # a reply is playing over the speaker
        job = self._work.start(
            run, time.monotonic() + (0 if urgent else min(self._silence_left, 0.5))
        )
        self._transcribing.append(job)
        return job


class Hearing:
    def __init__(
        self,
        session: str,
        models: Models,
        work: SessionTasks,
        report: Callable[[link.SessionReport], None],
        sounds: Sounds,
    ) -> None:
        self._id, self._models, self._work, self._report = session, models, work, report
        self._settings = link.Listen(session)
        self._sounds = sounds if models.hears else None
        self.listener = Listener(self._settings, models, work, report, self._sounds)

    async def take(self, command: link.InputCommand) -> None:
        match command:
            case link.Audio():
                await self.listener.hear(command.data, command.format)
            case link.Listen():
                self._settings = command
                self.listener.configure(command)
            case link.RequestPartial():
                self.listener.glimpse()
            case link.Commit():
                self.listener.commit()
            case link.Clear():
                self.listener.clear()
            case link.Recording():
                self._report(await self._transcribe(command))

    async def _transcribe(self, recording: link.Recording) -> link.MediaRead:
        reports: asyncio.Queue[link.TurnEvent] = asyncio.Queue()
        settings = msgspec.structs.replace(
            self._settings, silence_ms=None, eagerness=None, live=False
        )
        listener = Listener(settings, self._models, self._work, reports.put_nowait)
        await listener.hear(recording.data, recording.format)
        if not listener.commit():
            return link.MediaRead(self._id, recording.id)
        while not (isinstance(report := await reports.get(), link.Transcript) and report.final):
            pass
        error = report.failure and report.failure.rstrip(".")
        sound = None if error else await self._keep(recording)
        return link.MediaRead(self._id, recording.id, error=error, text=report.text, sound=sound)

    async def _keep(self, recording: link.Recording) -> str | None:
        """All of it, since what the client wants heard may not be speech."""
        format = recording.format
        if not self._sounds or format.seconds(len(recording.data)) > limits.HEARD_TURN_SECONDS:
            return None

        def resampled() -> Floats:
            resampler = Resampler(format.hertz, HEARING_RATE)
            most = resampler.convert(from_bytes(recording.data, format.type))
            return np.concatenate([most, resampler.flush()])

        return self._sounds.keep(await asyncio.to_thread(resampled))
