"""Runs the listen loop, which takes audio and reports speech, ends of turns and transcripts."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from antiphon_engine.interfaces import HEARING_RATE, VAD_WINDOW, Heard, Models, Segment
from antiphon_engine.listen.caller_level import CallerLevel
from antiphon_engine.listen.echo.canceller import EchoCanceller
from antiphon_engine.listen.end_of_turn import SHORTEST_MS, EndOfTurn
from antiphon_engine.listen.files import recording_segments
from antiphon_engine.listen.noise import NoiseReducer
from antiphon_engine.listen.segmenter import SAMPLES_A_MS, Segmenter, SpeechEdge
from antiphon_engine.listen.turn_audio import Sounds
from antiphon_engine.listen.utterance import Transcription, Utterance, joined
from antiphon_engine.media.pcm import Resampler, from_bytes
from antiphon_engine.scheduling.scheduler import (
    BACKGROUND_MAX_WAIT,
    JobControl,
    SessionTask,
    SessionTasks,
)
from antiphon_engine.util import Floats
from antiphon_protocol import limits, link
from antiphon_protocol.errors import RequestError

_log = logging.getLogger(__name__)

_SLICE_BYTES = 8_192  # of audio scored before other sessions get a turn
_BACKLOG = 4  # segments awaiting transcription, beyond which the sender waits
_STALL_SECONDS = 1.0
# When the gateway asks for partial transcripts, the first has the least speech that tells a word
# from a hum, and the others follow as closely as they can be made.
_FIRST_PARTIAL, _ASKED_PARTIAL_GAP, _ASKED_PARTIALS = 7 * VAD_WINDOW, 4 * VAD_WINDOW, 10
_LIVE_PARTIAL_GAP = 700 * SAMPLES_A_MS
_AHEAD_GAP = 400 * SAMPLES_A_MS  # between those that only leave less to do at the pause


class Listener:
    """The listener divides one session's live audio into turns, and transcribes its recordings."""

    def __init__(
        self,
        session: str,
        models: Models,
        tasks: SessionTasks,
        report: Callable[[link.SessionReport], None],
        sounds: Sounds,
    ) -> None:
        self._session, self._models, self._tasks, self._report = session, models, tasks, report
        self._settings = link.Listen(session)
        self._sounds = sounds if models.hears else None
        self._resampler = Resampler(HEARING_RATE, HEARING_RATE)
        self._segmenter = Segmenter(models.detector.open())
        self._canceller, self._end_of_turn = EchoCanceller(), EndOfTurn(models)
        self._reducer: NoiseReducer | None = None
        self._silence_job: SessionTask[int] | None = None  # it says how long this pause may last
        self._last_arrival = 0.0
        self._language = models.voices.all[0].language  # the one most lately heard
        self._transcribing: list[Transcription] = []
        self._buffer_start = self._partials_asked = self._partial_at = 0
        self._begin_turn(0, 0, None)

    async def handle(self, command: link.InputCommand) -> None:
        match command:
            case link.Audio():
                await self._hear(command)
            case link.Listen():
                self._configure(command)
            case link.Playing():
                self._canceller.play(command.data, command.format, follows=command.follows)
            case link.PlayingStopped():
                self._canceller.stop()
            case link.Asked():
                self._end_of_turn.asked = command.text
            case link.RequestPartial():
                self._partials_asked = _ASKED_PARTIALS
            case link.Commit():
                self._flush()
                if self._segmenter.can_commit(self._buffer_start):
                    self._end_turn(self._segmenter.audio.end, committed=True)
            case link.Clear():
                self._flush()
                self._utterance.abandon()
                turn, earlier = self._utterance.turn, self._utterance.earlier
                self._begin_turn(turn + 1, self._segmenter.audio.end, earlier)
            case link.Recording():
                self._report(await self._read_recording(command))

    @property
    def max_wait(self) -> float | None:
        """A turn whose audio has stopped arriving should be given up on in this many seconds."""
        if self._segmenter.turn_end(self._silence_ms) is None:
            return None
        return self._last_arrival + self._silence_left + _STALL_SECONDS - time.monotonic()

    def give_up(self) -> None:
        self._flush()
        self._end_turn(self._segmenter.audio.end, committed=False)

    @property
    def _silence_left(self) -> float:
        ends_at = self._segmenter.turn_end(self._silence_ms) or 0
        return max(0, ends_at - self._segmenter.audio.end) / HEARING_RATE

    def _configure(self, settings: link.Listen) -> None:
        self._settings, segmenter = settings, self._segmenter
        segmenter.caller = (segmenter.caller or CallerLevel()) if settings.one_speaker else None
        if settings.reduces_noise != bool(self._reducer):
            self._flush()
            self._reducer = NoiseReducer() if settings.reduces_noise else None
        self._expect_silence(self._utterance.so_far)

    def _expect_silence(self, so_far: Transcription | None) -> None:
        """Sets the silence that ends the turn. With `semantic_vad`, the words so far revise it."""
        eagerness, segmenter = self._settings.eagerness, self._segmenter
        self._silence_ms = SHORTEST_MS if eagerness else self._settings.silence_ms
        if self._silence_job:
            self._silence_job.cancel()
        self._silence_job = None
        if eagerness and so_far:
            audio = segmenter.audio.read(self._buffer_start, segmenter.paused_at or 0)

            async def run(control: JobControl) -> int:
                heard = await asyncio.shield(so_far.task)
                return await self._end_of_turn.silence_ms(audio, heard, eagerness, control)

            self._silence_job = self._tasks.start(run, time.monotonic())

    async def _hear(self, audio: link.Audio) -> None:
        if audio.format.hertz != self._resampler.source_rate:
            self._append(self._resampler.flush())
            self._resampler = Resampler(audio.format.hertz, HEARING_RATE)
        for index, piece in enumerate(_slices(audio, self._resampler)):
            if index:
                await asyncio.sleep(0)
            self._append(piece)
            await self._scan()
            self._transcribing = await _within_backlog(self._transcribing)
        self._last_arrival = time.monotonic()

    def _append(self, samples: Floats) -> None:
        samples = self._canceller.process(samples)
        self._segmenter.audio.append(self._reducer.process(samples) if self._reducer else samples)

    def _flush(self) -> None:
        """Passes on the few milliseconds that the filters hold back."""
        for part in (self._reducer, self._canceller):
            if part:
                self._segmenter.audio.append(part.flush())

    async def _scan(self) -> None:
        segmenter = self._segmenter
        while True:
            end, ends_at = segmenter.scored + VAD_WINDOW, segmenter.turn_end(self._silence_ms)
            if ends_at is not None and ends_at < end and ends_at <= segmenter.audio.end:
                if job := self._silence_job:
                    # Waiting here keeps the turn on the audio's clock, however fast that comes.
                    self._silence_ms, self._silence_job = await asyncio.shield(job.task), None
                    continue
                self._end_turn(ends_at, committed=False)
            if not segmenter.can_step:
                return
            match edge := segmenter.step(self._settings.threshold):
                case SpeechEdge.BEGAN:
                    self._began(segmenter.spoke_at)
                case SpeechEdge.PAUSED:
                    self._utterance.pause()
                    self._expect_silence(self._utterance.so_far)
                case SpeechEdge.RESUMED | SpeechEdge.RESUMED_AFTER_BREAK:
                    self._utterance.resume(after_break=edge is SpeechEdge.RESUMED_AFTER_BREAK)
                    self._expect_silence(None)
                    self._report(link.SpeechResumed(self._session))
            if segmenter.is_pausing:
                self._tasks.expect_urgent()
            if segmenter.is_full:
                self._utterance.cut()
            elif segmenter.is_speaking:
                self._report_partial_if_due()

    def _began(self, at: int) -> None:
        if self._settings.silence_ms is not None:
            padded = at - self._settings.padding_ms * SAMPLES_A_MS
            self._buffer_start = max(self._buffer_start, padded)
        self._report(link.SpeechBegan(self._session, self._buffer_start // SAMPLES_A_MS))

    def _report_partial_if_due(self) -> None:
        live, asked, at = self._settings.live, self._partials_asked, self._segmenter.scored
        waited = at - max(self._partial_at, self._segmenter.spoke_at)
        is_due = waited >= _ASKED_PARTIAL_GAP and at - self._segmenter.spoke_at >= _FIRST_PARTIAL
        if (asked and is_due) or (live and waited >= _LIVE_PARTIAL_GAP):
            self._partial_at, self._partials_asked = at, max(0, asked - 1)
            self._utterance.report_partial(binds=live)
        elif self._models.hears_ahead and not (asked or live) and waited >= _AHEAD_GAP:
            self._partial_at = at
            self._utterance.report_partial(in_spare_time=True)

    def _end_turn(self, at: int, *, committed: bool) -> None:
        turn, seconds = self._utterance.turn, (at - self._buffer_start) / HEARING_RATE
        self._report(link.TurnEnded(self._session, turn, at // SAMPLES_A_MS, seconds, committed))
        final = self._utterance.finish(at)
        final.task.add_done_callback(self._note_words)
        self._begin_turn(turn + 1, at, final)

    def _note_words(self, task: asyncio.Task[Heard]) -> None:
        if not task.cancelled():
            self._language = task.result().language or self._language
            if caller := self._segmenter.caller:
                caller.end_turn(had_words=bool(task.result().text))

    def _begin_turn(self, turn: int, at: int, earlier: Transcription | None) -> None:
        self._segmenter.reset(at)
        self._expect_silence(None)
        self._buffer_start, self._partials_asked = at, 0
        parts = self._segmenter, self._tasks, self._transcribe_live, self._report, self._sounds
        self._utterance: Utterance = Utterance(self._session, turn, earlier, *parts)

    def _transcribe_live(self, segment: Segment, in_spare_time: bool) -> Transcription:
        if in_spare_time:
            return self._transcribe(segment, self._language, None)
        urgent = segment.is_glimpse and not self._settings.live  # a reply plays over the speaker
        due_in = 0 if urgent else min(self._silence_left, 0.5)
        self._transcribing.append(job := self._transcribe(segment, self._language, due_in))
        return job

    def _transcribe(self, speech: Segment, language: str, due_in: float | None) -> Transcription:
        languages, prompt = self._settings.languages, self._settings.prompt
        segment = replace(speech, languages=languages, likely_language=language, prompt=prompt)

        async def run(control: JobControl) -> Heard:
            try:
                return await self._models.transcriber.transcribe(segment, control)
            except RequestError as error:
                return Heard("", failure=error.message)
            except Exception:
                _log.exception("Transcription failed")
                return Heard("", failure="The engine could not transcribe the audio.")

        if due_in is None:
            return self._tasks.start(run, None, BACKGROUND_MAX_WAIT)
        return self._tasks.start(run, time.monotonic() + due_in)

    async def _read_recording(self, recording: link.Recording) -> link.MediaRead:
        segmenter, jobs = Segmenter(self._models.detector.open()), []
        pieces = _slices(recording, Resampler(recording.format.hertz, HEARING_RATE))
        for segment in recording_segments(segmenter, pieces, self._settings.threshold):
            if segment:
                jobs.append(self._transcribe(segment, self._models.voices.all[0].language, 0))
                await _within_backlog(jobs)
            await asyncio.sleep(0)
        if not jobs:
            return link.MediaRead(self._session, recording.id)
        await asyncio.wait([job.task for job in jobs])
        heard = joined([job.task.result() for job in jobs])
        error = heard.failure and heard.failure.rstrip(".")
        sound = None if error else await self._keep(recording)
        return link.MediaRead(
            self._session, recording.id, error=error, text=heard.text, sound=sound
        )

    async def _keep(self, recording: link.Recording) -> str | None:
        """Keeps the whole recording, since what the client wants heard may not be speech."""
        format = recording.format
        if not self._sounds or format.seconds(len(recording.data)) > limits.HEARD_TURN_SECONDS:
            return None

        def resampled() -> Floats:
            resampler = Resampler(format.hertz, HEARING_RATE)
            most = resampler.convert(from_bytes(recording.data, format.type))
            return np.concatenate([most, resampler.flush()])

        return self._sounds.keep(await asyncio.to_thread(resampled))


def _slices(audio: link.Audio | link.Recording, resampler: Resampler) -> Iterator[Floats]:
    for at in range(0, len(audio.data), _SLICE_BYTES):
        yield resampler.convert(from_bytes(audio.data[at : at + _SLICE_BYTES], audio.format.type))


async def _within_backlog(jobs: list[Transcription]) -> list[Transcription]:
    """Returns the jobs that were unfinished, having waited for the oldest if they were too many."""
    if len(unfinished := [job for job in jobs if not job.task.done()]) > _BACKLOG:
        await asyncio.wait([unfinished[0].task])
    return unfinished
