"""Has a watch's notes and summaries written, one at a time, in spare time."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_gateway.conversation.watch.memory import FrameNote, SceneMemory, Span, most_striking
from antiphon_protocol import link

_TASK = "Describe this image in one short sentence."
_TOKENS, _SUMMARY_TOKENS = 48, 96
_SUMMARY_TASK = (
    "These are notes on a camera's video. Sum up what happened in one or two sentences, with the "
    "times of any changes. Add nothing that the notes do not say."
)
_AWAITED_NOTES = 3
_RETRY_SECONDS = (1, 2, 4, 8, 16, 32)
_SENTENCE = re.compile(r".{15,}?(?:[.!?](?=\s)|[。！？])", re.DOTALL)


@dataclass
class _Job:
    id: int
    note: FrameNote | Span
    hurried: bool
    text: str = ""


class FrameCaptioner:
    def __init__(self, out: Outbox, scene_memory: SceneMemory, engine: link.EngineInfo) -> None:
        self._out, self._scene_memory, self.engine = out, scene_memory, engine
        self._job: _Job | None = None
        self._awaited: list[FrameNote] | None = None
        self._failures = 0
        self.retry_at: float | None = None

    def is_awaited(self) -> bool:
        """Says whether the best of the notes that a waiting user needs are yet to come."""
        if self._awaited is None:
            self._awaited = most_striking(self._scene_memory.unwritten, _AWAITED_NOTES)
        self._awaited = [note for note in self._awaited if note in self._scene_memory.unwritten]
        return bool(self._awaited) and self.retry_at is None

    def advance(self, now: float, *, hurry: bool) -> None:
        """Starts on the next frame, in a `hurry` while a user waits; or else on a summary."""
        self._awaited = self._awaited if hurry else None
        job, due = self._job, list[FrameNote | Span](self._awaited or self._scene_memory.unwritten)
        if not hurry and (self.engine.has_summarizer or not self.engine.is_tiny):
            due += self._scene_memory.unsummarised
        if job and (job.note not in due or hurry > job.hurried):
            self.stop()
        if self.retry_at is not None and now >= self.retry_at:
            self.retry_at = None
        if self._job or self.retry_at is not None or not due:
            return
        if isinstance(note := due[0], FrameNote):
            note.begun = True
            context = (link.ContextMessage("user", (link.PictureRef(note.picture or ""), _TASK)),)
            request = link.Request(context, _TOKENS, None, by_vision_model=True)
        else:
            context = (link.ContextMessage("user", (f"{_SUMMARY_TASK}\n\n{note.text}",)),)
            request = link.Request(context, _SUMMARY_TOKENS, None)
        due_ms = 0 if hurry else None
        job_id = self._out.start_job(self._handle, link.Generate, request, due_ms, True, "note")
        self._job = _Job(job_id, note, hurry)

    def _handle(self, report: link.JobEvent, now: float) -> None:
        job = self._job
        assert job
        if isinstance(report, link.Words):
            job.text += report.text
            if isinstance(job.note, FrameNote) and (sentence := _SENTENCE.match(job.text)):
                self.stop()
                self._write(job.note, sentence[0])
        elif isinstance(report, link.Ended):
            self._release()
            if report.outcome == "done" or self._failures == len(_RETRY_SECONDS):
                self._write(job.note, job.text)
            else:
                self.retry_at = now + _RETRY_SECONDS[self._failures]
                self._failures += 1

    def stop(self) -> None:
        self._out.cancel(self._job.id if self._job else None)
        self._release()

    def _release(self) -> None:
        if self._job and isinstance(self._job.note, FrameNote):
            self._job.note.begun = False
        self._job = None

    def forget(self, lost: Collection[str]) -> None:
        for note in self._scene_memory.unwritten:
            if note.picture in lost:
                note.picture = None

    def _write(self, note: FrameNote | Span, text: str) -> None:
        text, self._failures = " ".join(text.split()), 0
        if isinstance(note, FrameNote):
            note.picture, note.text = None, text or "The scene changed."
        else:
            note.summary = text or note.text
            self._out.emit_for_watch(self._scene_memory.memory())
