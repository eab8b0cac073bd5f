"""Transcribes a sound file a stretch of speech at a time, so that its length costs no memory."""

import asyncio
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from antiphon_engine.interfaces import HEARING_RATE, VAD_WINDOW, Models, Segment
from antiphon_engine.listen.segmenter import (
    LEAD_IN,
    LONGEST_SEGMENT,
    SURE_SCORE,
    TAPE_LENGTH,
    AudioRingBuffer,
    Began,
    Paused,
    TurnDetector,
    is_break,
    quietest,
    samples,
)
from antiphon_engine.media.sound_files import decode_sound
from antiphon_engine.scheduling.job_control import JobControl
from antiphon_engine.util import Floats
from antiphon_protocol import link

_TAIL = samples(150)  # kept after a pause begins, for a last soft consonant


class _Stretch(NamedTuple):
    start: int
    sound: Floats
    surely_speech: bool


class _Cutter:
    def __init__(self, score: Callable[[Floats], float]) -> None:
        self._score, self._detector = score, TurnDetector()
        self.tape = AudioRingBuffer(TAPE_LENGTH)
        self._start: int | None = None  # of the open stretch
        self._paused_at: int | None = None
        self._scored = self._cut_at = self._sure_at = 0

    def read(self, pieces: Iterator[Floats]) -> list[_Stretch] | None:
        """The stretches that the next piece ends; None once there will be no more."""
        if (piece := next(pieces, None)) is None:
            return None if self._start is None else [self._cut(self._paused_at or self.tape.end)]
        self.tape.append(piece)
        ends = range(self._scored + VAD_WINDOW, self.tape.end + 1, VAD_WINDOW)
        return [stretch for end in ends if (stretch := self._window(end))]

    def _window(self, end: int) -> _Stretch | None:
        window, self._scored = self.tape.read(self._scored, end), end
        if (score := self._score(window)) >= SURE_SCORE:
            self._sure_at = end
        if edge := self._detector.window(score, float(np.square(window).mean()), end):
            self._paused_at = edge.at if isinstance(edge, Paused) else None
        if isinstance(edge, Began):
            self._start = max(self._cut_at, edge.at - LEAD_IN)
        if self._start is None:
            return None
        if self._paused_at and is_break(self._paused_at - self._start, end - self._paused_at):
            self._detector.reset()
            return self._cut(min(end, self._paused_at + _TAIL))
        if end - self._start < LONGEST_SEGMENT:
            return None
        stretch = self._cut(quietest(self.tape, end))
        self._start = self._cut_at
        return stretch

    def _cut(self, end: int) -> _Stretch:
        start, self._start, self._paused_at, self._cut_at = self._start or 0, None, None, end
        return _Stretch(start, self.tape.read(start, end), self._sure_at > start)


async def transcribe_file(
    command: link.Transcribe,
    models: Models,
    control: JobControl,
    report: Callable[[link.Passage], None],
) -> None:
    pieces, cutter = decode_sound(command.data, HEARING_RATE), _Cutter(models.detector.open())
    session, job, language = command.session, command.job, models.voices.all[0].language
    while (stretches := await asyncio.to_thread(cutter.read, pieces)) is not None:
        for start, sound, is_sure in stretches:
            segment = Segment(
                sound,
                command.languages,
                language,
                command.prompt,
                surely_speech=is_sure,
                temperature=command.temperature,
            )
            if (heard := await models.transcriber.transcribe(segment, control)).text:
                language = heard.language or language
                since, until = start / HEARING_RATE, (start + len(sound)) / HEARING_RATE
                facts = heard.text, language, heard.confidence, heard.no_speech
                report(link.Passage(session, job, since, until, *facts))
    seconds = cutter.tape.end / HEARING_RATE
    report(link.Passage(session, job, seconds, seconds, ""))
