"""Transcribes the segments of one spoken turn, and reports the turn's words."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from antiphon_engine.interfaces import Heard, Segment
from antiphon_engine.listen.backchannels import is_backchannel
from antiphon_engine.listen.segmenter import SAMPLES_A_MS, Segmenter
from antiphon_engine.listen.turn_audio import LONGEST_SOUND, Sounds
from antiphon_engine.scheduling.scheduler import JobControl, SessionTask, SessionTasks
from antiphon_engine.util import shared_prefix
from antiphon_protocol import link

Transcription = SessionTask[Heard]


class Utterance:
    def __init__(
        self,
        session: str,
        turn: int,
        earlier: Transcription | None,
        segmenter: Segmenter,
        tasks: SessionTasks,
        transcribe: Callable[[Segment, bool], Transcription],
        report: Callable[[link.TurnEvent], None],
        sounds: Sounds | None,
    ) -> None:
        self._session, self.turn, self.earlier, self._segmenter = session, turn, earlier, segmenter
        self._tasks, self._transcribe, self._report = tasks, transcribe, report
        # A model that hears gets the segments joined, and so without long silences.
        self._sounds = sounds
        self._sound_id: str | None = None
        self._closed_sound = self._whole_sound = np.zeros(0, np.float32)
        self._segments: list[Transcription] = []
        self._draft: Transcription | None = None  # the open segment, while the speaker pauses
        self._partial: tuple[Transcription, SessionTask[None]] | None = None
        self._partial_words: list[str] = []
        # Of the open segment: the words that two partials agreed on, those that every later
        # transcript must begin with, and the latest text.
        self._settled = self._opening = self._guess = ""
        self._asked_at = 0.0
        self.so_far: Transcription | None = None  # the turn's words, while the speaker pauses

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

    def finish(self, at: int) -> Transcription:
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
            is_assent = is_backchannel(joined(results), is_unfinished=True)
            self._report(link.Partial(self._session, text, settled, spoken_ms, is_assent))

        self._partial = segments[-1], self._tasks.start(run)

    def _transcribe_open(self, segment: Segment) -> Transcription:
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

    def _close_segment(self, segment: Transcription) -> None:
        self._segments.append(segment)
        self._closed_sound, self._partial_words = self._whole_sound, []
        self._settled = self._opening = self._guess = ""

    def _announce(self, segments: list[Transcription], at: int, *, final: bool) -> Transcription:
        # Turns are told in their order, though a short one may be transcribed sooner.
        awaited = [job.task for job in (*segments, self.earlier) if job]
        # A turn that ends in its pause keeps that pause's id, and so its draft still fits.
        asked_at, sound = self._asked_at, self._sound_id
        quiet_ms = (at - (self._segmenter.voice_end or at)) // SAMPLES_A_MS

        async def run(_: JobControl) -> Heard:
            await asyncio.wait(awaited)
            heard = joined([job.task.result() for job in segments])
            took_ms = round((time.monotonic() - asked_at) * 1000)
            facts = heard.failure, quiet_ms, took_ms, heard.language, is_backchannel(heard), sound
            self._report(link.Transcript(self._session, self.turn, heard.text, final, *facts))
            return heard

        return self._tasks.start(run)


def joined(results: list[Heard]) -> Heard:
    parts = [each for each in results if each.text] or [Heard("")]
    text = " ".join(each.text for each in parts)
    language = max(parts, key=lambda each: len(each.text)).language
    failure = next(filter(None, (each.failure for each in results)), None)
    return replace(
        parts[0], text=text, language=language, closure=parts[-1].closure, failure=failure
    )
