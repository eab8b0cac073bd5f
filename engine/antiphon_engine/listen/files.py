"""Segments sound that arrives whole: an uploaded file, or the recording in an item."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from antiphon_engine.interfaces import HEARING_RATE, Models, Segment
from antiphon_engine.listen.segmenter import SAMPLES_A_MS, Segmenter, SpeechEdge
from antiphon_engine.listen.word_times import timed_words
from antiphon_engine.media.sound_files import decode_on_clock
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.util import Floats
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode, RequestError

_TAIL = 150 * SAMPLES_A_MS  # kept after a pause begins, for a last soft consonant


async def transcribe_file(
    command: link.Transcribe,
    models: Models,
    report: Callable[[link.Passage], None],
    control: JobControl,
) -> None:
    """Reports a passage for each segment as it is decoded, so that length costs no memory."""
    segmenter = Segmenter(models.detector.open())
    batches = _file_segments(segmenter, decode_on_clock(command.data, HEARING_RATE))
    session, job, language = command.session, command.job, models.voices.all[0].language
    end = 0
    while (batch := await asyncio.to_thread(next, batches, None)) is not None:
        end, segments = batch
        for start, speech in segments:
            segment = replace(
                speech,
                languages=command.languages,
                likely_language=language,
                prompt=command.prompt,
                temperature=command.temperature,
                translate=command.translate,
                wants_times=command.word_times != "none",
            )
            if (heard := await models.transcriber.transcribe(segment, control)).text:
                language = heard.language or language
                since, until = start / HEARING_RATE, (start + len(segment.audio)) / HEARING_RATE
                facts = heard.text, language, heard.confidence, heard.no_speech
                if command.word_times == "exact" and not heard.timed:
                    message = "The speech recogniser does not time words."
                    raise RequestError(ErrorCode.INVALID_VALUE, message)
                words = []
                if segment.wants_times:
                    words = await asyncio.to_thread(
                        timed_words, heard.text, heard.timed, since, until
                    )
                report(link.Passage(session, job, since, until, *facts, words))
    seconds = end / HEARING_RATE
    report(link.Passage(session, job, seconds, seconds, ""))


def _file_segments(
    segmenter: Segmenter, pieces: Iterable[tuple[int, Floats]]
) -> Iterator[tuple[int, list[tuple[int, Segment]]]]:
    """Yields each piece's end, and the segments that end in it with their starts.

    These are on the file's clock, which is ahead of the segmenter's by the silence left out.
    """
    ahead = 0
    for at, piece in pieces:
        ahead = at - segmenter.audio.end
        segmenter.audio.append(piece)
        ended = []
        while segmenter.can_step:
            segmenter.step()
            if segmenter.paused_at and segmenter.is_break(segmenter.scored):
                end = min(segmenter.scored, segmenter.paused_at + _TAIL)
                ended.append((ahead + segmenter.start, segmenter.read(end)))
                segmenter.reset(end)
            elif segmenter.is_full:
                ended.append((ahead + segmenter.start, segmenter.cut()))
        yield at + len(piece), ended
    if segmenter.voice_end is not None:
        last = segmenter.read(segmenter.paused_at or segmenter.audio.end)
        yield ahead + segmenter.audio.end, [(ahead + segmenter.start, last)]


def recording_segments(
    segmenter: Segmenter, pieces: Iterable[Floats], threshold: float
) -> Iterator[Segment | None]:
    """Yields the segments that a committed live turn would have, and None after each piece."""
    before_pause = None
    for piece in pieces:
        segmenter.audio.append(piece)
        while segmenter.can_step:
            if (edge := segmenter.step(threshold)) is SpeechEdge.PAUSED:
                before_pause = segmenter.read(segmenter.scored)  # a long pause would overwrite it
            elif edge is SpeechEdge.RESUMED_AFTER_BREAK:
                yield before_pause
            if segmenter.is_full:
                yield segmenter.cut()
        yield None
    if segmenter.can_commit(0):
        yield before_pause if segmenter.paused_at else segmenter.read(segmenter.audio.end)
