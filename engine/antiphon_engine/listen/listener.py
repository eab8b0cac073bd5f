"""Runs the listen loop, which takes audio and reports speech, ends of turns and transcripts."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from antiphon_engine.interfaces import HEARING_RATE, VAD_WINDOW, Heard, Models, Segment
from antiphon_engine.listen import end_of_turn
from antiphon_engine.listen.files import recording_segments
from antiphon_engine.listen.segmenter import SAMPLES_A_MS, Segmenter, SpeechEdge
from antiphon_engine.listen.turn_audio import LONGEST_SOUND, Sounds
from antiphon_engine.media.pcm import Resampler, from_bytes
from antiphon_engine.scheduling.scheduler import (
    BACKGROUND_MAX_WAIT,
    JobControl,
    SessionTask,
    SessionTasks,
)
from antiphon_engine.util import Floats, shared_prefix
from antiphon_protocol import limits, link
from antiphon_protocol.errors import RequestError

_log = logging.getLogger(__name__)

_SLICE_BYTES = 8_192  # of audio scored before other sessions get a turn
_BACKLOG = 4  # segments awaiting transcription, beyond which the sender waits
_STALL_SECONDS = 1.0
# Partial transcripts are this far apart: when they are live, and when the gateway asks for some.
_LIVE_PARTIAL_GAP, _ASKED_PARTIAL_GAP = 700 * SAMPLES_A_MS, 200 * SAMPLES_A_MS
_ASKED_PARTIALS = 6
_AHEAD_GAP = 400 * SAMPLES_A_MS  # and when they only leave less to do at the pause

_Transcription = SessionTask[Heard]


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
        self._last_arrival = 0.0
        self._language = models.voices.all[0].language  # the one most lately heard
        self._transcribing: list[_Transcription] = []
        self._buffer_start = self._partials_asked = self._partial_at = 0
        self._begin_turn(0, 0, None)

    async def handle(self, command: link.InputCommand) -> None:
        match command:
            case link.Audio():
                await self._hear(command)
            case link.Listen():
                self._settings = command
                self._expect_silence(None)
            case link.RequestPartial():
                self._partials_asked = _ASKED_PARTIALS
            case link.Commit() if self._segmenter.can_commit(self._buffer_start):
                self._end_turn(self._segmenter.audio.end, committed=True)
            case link.Clear():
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
        self._end_turn(self._segmenter.audio.end, committed=False)

    @property
    def _silence_left(self) -> float:
        ends_at = self._segmenter.turn_end(self._silence_ms) or 0
        return max(0, ends_at - self._segmenter.audio.end) / HEARING_RATE

    def _expect_silence(self, heard: Heard | None) -> None:
        eagerness, fixed = self._settings.eagerness, self._settings.silence_ms
        self._silence_ms = end_of_turn.silence_ms(heard, eagerness) if eagerness else fixed
        self._silence_is_final = heard is not None or eagerness is None

    async def _hear(self, audio: link.Audio) -> None:
        if audio.format.hertz != self._resampler.source_rate:
            self._segmenter.audio.append(self._resampler.flush())
            self._resampler = Resampler(audio.format.hertz, HEARING_RATE)
        for index, piece in enumerate(_slices(audio, self._resampler)):
            if index:
                await asyncio.sleep(0)
            self._segmenter.audio.append(piece)
            await self._scan()
            self._transcribing = await _within_backlog(self._transcribing)
        self._last_arrival = time.monotonic()

    async def _scan(self) -> None:
        segmenter = self._segmenter
        while True:
            end, ends_at = segmenter.scored + VAD_WINDOW, segmenter.turn_end(self._silence_ms)
            if ends_at is not None and ends_at < end and ends_at <= segmenter.audio.end:
                if not self._silence_is_final and (so_far := self._utterance.so_far):
                    # Waiting here keeps the turn on the audio's clock, however fast that comes.
                    self._expect_silence(await asyncio.shield(so_far.task))
                    continue
                self._end_turn(ends_at, committed=False)
            if not segmenter.can_step:
                return
            match edge := segmenter.step(self._settings.threshold):
                case SpeechEdge.BEGAN:
                    self._began(segmenter.spoke_at)
                case SpeechEdge.PAUSED:
                    self._utterance.pause()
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
        if (asked and waited >= _ASKED_PARTIAL_GAP) or (live and waited >= _LIVE_PARTIAL_GAP):
            self._partial_at, self._partials_asked = at, max(0, asked - 1)
            self._utterance.report_partial(binds=live)
        elif self._models.hears_ahead and not (asked or live) and waited >= _AHEAD_GAP:
            self._partial_at = at
            self._utterance.report_partial(in_spare_time=True)

    def _end_turn(self, at: int, *, committed: bool) -> None:
        turn, seconds = self._utterance.turn, (at - self._buffer_start) / HEARING_RATE
        self._report(link.TurnEnded(self._session, turn, at // SAMPLES_A_MS, seconds, committed))
        final = self._utterance.finish(at)
        final.task.add_done_callback(self._note_language)
        self._begin_turn(turn + 1, at, final)

    def _note_language(self, task: asyncio.Task[Heard]) -> None:
        if not task.cancelled():
            self._language = task.result().language or self._language

    def _begin_turn(self, turn: int, at: int, earlier: _Transcription | None) -> None:
        self._segmenter.reset(at)
        self._expect_silence(None)
        self._buffer_start, self._partials_asked = at, 0
        parts = self._segmenter, self._tasks, self._transcribe_live, self._report, self._sounds
        self._utterance: _Utterance = _Utterance(self._session, turn, earlier, *parts)

    def _transcribe_live(self, segment: Segment, in_spare_time: bool) -> _Transcription:
        if in_spare_time:
            return self._transcribe(segment, self._language, None)
        urgent = segment.is_glimpse and not self._settings.live  # a reply plays over the speaker
        due_in = 0 if urgent else min(self._silence_left, 0.5)
        self._transcribing.append(job := self._transcribe(segment, self._language, due_in))
        return job

    def _transcribe(self, speech: Segment, language: str, due_in: float | None) -> _Transcription:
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
        heard = _joined([job.task.result() for job in jobs])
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


class _Utterance:
    """An utterance transcribes the segments of one turn, and reports the turn's words."""

    def __init__(
        self,
        session: str,
        turn: int,
        earlier: _Transcription | None,
        segmenter: Segmenter,
        tasks: SessionTasks,
        transcribe: Callable[[Segment, bool], _Transcription],
        report: Callable[[link.TurnEvent], None],
        sounds: Sounds | None,
    ) -> None:
        self._session, self.turn, self.earlier, self._segmenter = session, turn, earlier, segmenter
        self._tasks, self._transcribe, self._report = tasks, transcribe, report
        # A model that hears gets the segments joined, and so without long silences.
        self._sounds = sounds
        self._sound_id: str | None = None
        self._closed_sound = self._whole_sound = np.zeros(0, np.float32)
        self._segments: list[_Transcription] = []
        self._draft: _Transcription | None = None  # the open segment, while the speaker pauses
        self._partial: tuple[_Transcription, SessionTask[None]] | None = None
        self._partial_words: list[str] = []
        # Of the open segment: the words that two partials agreed on, those that every later
        # transcript must begin with, and the latest text.
        self._settled = self._opening = self._guess = ""
        self._asked_at = 0.0
        self.so_far: _Transcription | None = None  # the turn's words, while the speaker pauses

    def pause(self) -> None:
        self._draft = self._transcribe_open(self._segmenter.read(at := self._segmenter.scored))
        self.so_far = self._announce([*self._segments, self._draft], at, final=False)

    def resume(self, *, after_break: bool) -> None:
        assert self._draft and self.so_far
        self.so_far.cancel()
        if after_break:
            self._close_segment(self._draft)
        elif self._draft.task.done():
            self._guess = self._draft.task.result().text
        else:
            self._draft.cancel()
        self._draft = self.so_far = None

    def cut(self) -> None:
        # Settled words reach almost to the end, and must not be heard again in the next segment.
        segment = self._segmenter.cut(self._segmenter.scored if self._opening else None)
        self._close_segment(self._transcribe_open(segment))

    def finish(self, at: int) -> _Transcription:
        if self.so_far:
            self.so_far.cancel()
        last = self._draft or self._transcribe_open(self._segmenter.read(at))
        return self._announce([*self._segments, last], self._segmenter.paused_at or at, final=True)

    def abandon(self) -> None:
        if self._sounds:
            self._sounds.forget(self._sound_id)
        for job in (*self._segments, self._draft, self.so_far, *(self._partial or ())):
            if job:
                job.cancel()

    def report_partial(self, *, binds: bool = False, in_spare_time: bool = False) -> None:
        """Reports the words up to here. With `binds`, those that are settled can never change."""
        if self._partial and not self._partial[1].task.done():
            if in_spare_time or self._partial[0].control.deadline is not None:
                return
            for job in self._partial:  # it may wait for long, and this one is wanted now
                job.cancel()
        at = self._segmenter.scored
        spoken_ms = (at - self._segmenter.spoke_at) // SAMPLES_A_MS
        segment = replace(self._with_words(self._segmenter.read(at)), is_glimpse=True)
        segments = [*self._segments, self._transcribe(segment, in_spare_time)]

        async def run(_: JobControl) -> None:
            await asyncio.wait([job.task for job in segments])
            results = [job.task.result() for job in segments]
            *closed, last = (each.text for each in results)
            words = last.split()[:-1]  # the last may be cut off
            agreed = " ".join(words[: shared_prefix(words, self._partial_words)])
            if agreed.startswith(self._opening):
                self._settled, self._opening = agreed, agreed if binds else self._opening
            self._partial_words, self._guess = words, last
            text, settled = (" ".join(filter(None, [*closed, t])) for t in (last, self._settled))
            self._report(link.Partial(self._session, text, settled, spoken_ms, results[-1].clear))

        self._partial = segments[-1], self._tasks.start(run)

    def _transcribe_open(self, segment: Segment) -> _Transcription:
        """Starts on the open segment as far as it has come. The turn's sound gets a new id."""
        for job in self._partial or ():
            job.cancel()
        self._asked_at = time.monotonic()
        if self._sounds:
            self._sounds.forget(self._sound_id)
            self._sound_id = None
            if len(self._closed_sound) <= LONGEST_SOUND:
                self._whole_sound = np.concatenate([self._closed_sound, segment.audio])
                self._sound_id = self._sounds.keep(self._whole_sound)
        return self._transcribe(self._with_words(segment), False)

    def _with_words(self, segment: Segment) -> Segment:
        return replace(segment, opening=self._opening, guess=self._guess)

    def _close_segment(self, segment: _Transcription) -> None:
        self._segments.append(segment)
        self._closed_sound, self._partial_words = self._whole_sound, []
        self._settled = self._opening = self._guess = ""

    def _announce(self, segments: list[_Transcription], at: int, *, final: bool) -> _Transcription:
        # Turns are told in their order, though a short one may be transcribed sooner.
        awaited = [job.task for job in (*segments, self.earlier) if job]
        # A turn that ends in its pause keeps that pause's id, and so its draft still fits.
        asked_at, sound = self._asked_at, self._sound_id
        quiet_ms = (at - (self._segmenter.voice_end or at)) // SAMPLES_A_MS

        async def run(_: JobControl) -> Heard:
            await asyncio.wait(awaited)
            heard = _joined([job.task.result() for job in segments])
            took_ms = round((time.monotonic() - asked_at) * 1000)
            facts = heard.failure, quiet_ms, took_ms, heard.language, heard.clear, sound
            self._report(link.Transcript(self._session, self.turn, heard.text, final, *facts))
            return heard

        return self._tasks.start(run)


def _slices(audio: link.Audio | link.Recording, resampler: Resampler) -> Iterator[Floats]:
    for at in range(0, len(audio.data), _SLICE_BYTES):
        yield resampler.convert(from_bytes(audio.data[at : at + _SLICE_BYTES], audio.format.type))


async def _within_backlog(jobs: list[_Transcription]) -> list[_Transcription]:
    """Returns the jobs that were unfinished, having waited for the oldest if they were too many."""
    if len(unfinished := [job for job in jobs if not job.task.done()]) > _BACKLOG:
        await asyncio.wait([unfinished[0].task])
    return unfinished


def _joined(results: list[Heard]) -> Heard:
    parts = [each for each in results if each.text] or [Heard("")]
    text = " ".join(each.text for each in parts)
    language = max(parts, key=lambda each: len(each.text)).language
    failure = next(filter(None, (each.failure for each in results)), None)
    return Heard(text, language, parts[-1].closure, any(p.clear for p in parts), failure=failure)
