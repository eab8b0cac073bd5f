"""The words of one turn: its segments, their transcription, and the reports made of them."""

import asyncio
import time
from collections.abc import Callable

from antiphon_engine.interfaces import Heard
from antiphon_engine.listen.segmenter import LEAD_IN, is_break, milliseconds
from antiphon_engine.listen.turn_audio import TurnSound
from antiphon_engine.scheduling.job_control import JobControl
from antiphon_engine.scheduling.tasks import SessionTask, SessionTasks
from antiphon_engine.util import shared_prefix
from antiphon_protocol import link

Transcription = SessionTask[Heard]


class Utterance:
    def __init__(
        self,
        session: str,
        turn: int,
        start: int,
        earlier: SessionTask[Heard] | None,
        work: SessionTasks,
        transcribe: Callable[[int, int, str, bool], Transcription],
        report: Callable[[link.TurnEvent], None],
        sound: TurnSound,
    ) -> None:
        """`transcribe` takes two offsets, the opening words, and whether it is for a glimpse."""
        self._session, self.turn, self._earlier = session, turn, earlier
        self._work, self._transcribe, self._report = work, transcribe, report
        self._sound = sound
        self.segment_start = self.paused_at = start
        self._segments: list[Transcription] = []
        self._draft: Transcription | None = None  # the open segment, while the speaker pauses
        self._glimpse: tuple[Transcription, SessionTask[None]] | None = None
        self._glimpsed: list[str] = []
        self._settled = ""  # of the open segment
        self._asked_at = 0.0
        self.so_far: SessionTask[Heard] | None = None  # the turn's words, while the speaker pauses

    def pause(self, at: int, quiet_ms: int) -> None:
        self.paused_at, self._draft = at, self._open_segment(at)
        self.so_far = self._announce([*self._segments, self._draft], quiet_ms, final=False)

    def resume(self, at: int) -> None:
        assert self._draft and self.so_far
        self.so_far.cancel()
        if is_break(self.paused_at - self.segment_start, at - self.paused_at):
            self._close_segment(self._draft, max(self.paused_at, at - LEAD_IN))
        else:
            self._draft.cancel()
        self._draft = self.so_far = None

    def cut(self, quiet_at: int, end: int) -> None:
        # Settled words reach almost to the end, and must not be heard again in the next segment.
        at = end if self._settled else quiet_at
        self._close_segment(self._open_segment(at), at)

    def finish(self, at: int, quiet_ms: int) -> SessionTask[Heard]:
        if self.so_far:
            self.so_far.cancel()
        segments = [*self._segments, self._draft or self._open_segment(at)]
        return self._announce(segments, quiet_ms, final=True)

    def abandon(self) -> None:
        self._sound.drop()
        for job in (*self._segments, self._draft, self.so_far, *(self._glimpse or ())):
            if job:
                job.cancel()

    def glimpse(self, at: int, spoken: int, *, settles: bool) -> None:
        """Report the words up to here. Those on which two glimpses agree may be settled."""
        if self._glimpse and not self._glimpse[1].task.done():
            return
        segments = [*self._segments, self._transcribe(self.segment_start, at, self._settled, True)]

        async def run(_: JobControl) -> None:
            await asyncio.wait([job.task for job in segments])
            results = [job.task.result() for job in segments]
            *closed, last = (each.text for each in results)
            words = last.split()[:-1]  # the last may be cut off
            agreed = " ".join(words[: shared_prefix(words, self._glimpsed)])
            if settles and agreed.startswith(self._settled):
                self._settled = agreed
            self._glimpsed = words
            text, settled = (" ".join(filter(None, [*closed, t])) for t in (last, self._settled))
            spoken_ms, clear = milliseconds(spoken), results[-1].clear
            self._report(link.Partial(self._session, text, settled, spoken_ms, clear))

        self._glimpse = segments[-1], self._work.start(run)

    def _open_segment(self, end: int) -> Transcription:
        for job in self._glimpse or ():
            job.cancel()
        self._asked_at = time.monotonic()
        self._sound.reach(self.segment_start, end)
        return self._transcribe(self.segment_start, end, self._settled, False)

    def _close_segment(self, segment: Transcription, next_start: int) -> None:
        self._segments.append(segment)
        self._sound.close_segment()
        self.segment_start, self._settled, self._glimpsed = next_start, "", []

    def _announce(
        self, segments: list[Transcription], quiet_ms: int, *, final: bool
    ) -> SessionTask[Heard]:
        # Turns are told in their order, though a short one may be transcribed sooner.
        awaited = [job.task for job in (*segments, self._earlier) if job]
        # A turn that ends in its pause keeps that pause's id, and so its draft still fits.
        asked_at, sound = self._asked_at, self._sound.id

        async def run(_: JobControl) -> Heard:
            await asyncio.wait(awaited)
            results = [job.task.result() for job in segments]
            parts = [each for each in results if each.text] or [Heard("")]
            text = " ".join(each.text for each in parts)
            language = max(parts, key=lambda each: len(each.text)).language
            took_ms = round((time.monotonic() - asked_at) * 1000)
            failure = next(filter(None, (each.failure for each in results)), None)
            facts = failure, quiet_ms, took_ms, language, any(each.clear for each in parts)
            self._report(link.Transcript(self._session, self.turn, text, final, *facts, sound))
            return Heard(text, language, parts[-1].closure)

        return self._work.start(run)
