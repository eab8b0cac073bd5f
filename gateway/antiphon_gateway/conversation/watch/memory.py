"""Keeps a watch's memory in tiers: notes on the open chunk, chunk summaries, and long-term blocks.

A note is a sentence about a frame that differed from the last one noted. Each tier keeps the most
striking notes of the one before it, word for word, and its summary is written from those.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Annotated

from msgspec import Meta, Struct

from antiphon_protocol import limits
from antiphon_protocol.server_events import ChunkSummary, WatchMemory

_CELL_CHANGE = 24  # of 255
_LEAST_NOVELTY = 0.03  # the share of the scene that must differ
_SUDDEN_NOVELTY = 0.5  # what is noted on the very next frame; less is enough as frames go by
_REMARK_NOVELTY = 2.0  # above any frame's
_ANSWERS = 4  # kept of one question
_TEXT_CHARS = 1_000
_FEW_NOTES = 2  # which need no summary
QUERY_HEADER = "[User Query (IMPORTANT — follow this instruction)]"  # as JoyVL was trained on


def difference(before: bytes, after: bytes) -> float:
    """Returns the share of the scene that has changed, in any of its three colours."""
    if before == after or len(before) != len(after):
        return float(before != after)
    changed = [abs(old - new) > _CELL_CHANGE for old, new in zip(before, after, strict=True)]
    cells = [any(changed[at : at + 3]) for at in range(0, len(changed), 3)]
    return sum(cells) / len(cells)


@dataclass(eq=False)
class FrameNote:
    seconds: float
    novelty: float
    picture: str | None  # until it has been described
    text: str = ""
    begun: bool = False  # so it keeps its place, or a busy scene would let none be finished


@dataclass(eq=False)
class Span:
    index: int
    start: float
    end: float
    notes: list[FrameNote] = field(default_factory=list)
    changed: bool = False
    summary: str = ""

    @property
    def range(self) -> str:
        return f"{self.start:.1f} seconds-{self.end:.1f} seconds"

    @property
    def text(self) -> str:
        written = (f"At {n.seconds:.1f} seconds: {n.text}" for n in self.notes if n.text)
        blank = "The scene changed." if self.changed else "Nothing changed."
        return self.summary or " ".join(written) or blank


@dataclass
class Question:
    seconds: float
    text: str
    answers: deque[tuple[float, str]] = field(default_factory=lambda: deque(maxlen=_ANSWERS))


_Spans = Annotated[list[Span], Meta(max_length=limits.ITEMS)]


class MemoryState(Struct):
    blocks: _Spans
    summaries: _Spans
    closed: _Spans
    open: Span
    in_chunk: int
    frame_count: int
    questions: list[tuple[float, str, list[tuple[float, str]]]]
    alerts: list[tuple[float, str]]


class SceneMemory:
    def __init__(self, chunk_frames: int, *, takes_notes: bool) -> None:
        self._chunk_frames, self._takes_notes = chunk_frames, takes_notes
        self._open = Span(1, 0, 0)
        self._closed: list[Span] = []  # whose notes are not all written yet
        self._summaries: list[Span] = []
        self._blocks: list[Span] = []
        self._in_chunk = self._since_note = self.frame_count = 0
        self._noted_look = b""
        self.questions: deque[Question] = deque(maxlen=limits.QUESTIONS)
        self.alerts: deque[tuple[float, str]] = deque(maxlen=limits.REMEMBERED_ALERTS)

    @property
    def chunk_index(self) -> int:
        return self._open.index

    @property
    def seconds(self) -> float:
        return self._open.end

    @property
    def spans(self) -> list[Span]:
        return [*self._blocks, *self._summaries, *self._closed, self._open]

    @property
    def unsummarised(self) -> list[Span]:
        done = (*self._blocks, *self._summaries)
        return [span for span in done if len(span.notes) > _FEW_NOTES and not span.summary]

    @property
    def notes(self) -> list[FrameNote]:
        """Lists the notes, oldest first."""
        return [note for span in self.spans for note in span.notes]

    @property
    def unwritten(self) -> list[FrameNote]:
        return [n for span in (*self._closed, self._open) for n in span.notes if n.picture]

    def add_frames(self, frames: Iterable[tuple[float, str, bytes]]) -> None:
        """Adds frames to one chunk. Each is a time, a picture and its thumbnail."""
        if 0 < self._chunk_frames <= self._in_chunk:
            self._closed += [self._open] if self._takes_notes else []
            self._open, self._in_chunk = Span(self._open.index + 1, 0, 0), 0
        for seconds, picture, look in frames:
            if not self._in_chunk:
                self._open.start = seconds
            self._open.end = seconds
            self._in_chunk += 1
            self.frame_count += 1
            self._since_note += 1
            novelty = difference(self._noted_look, look)
            if novelty >= max(_LEAST_NOVELTY, _SUDDEN_NOVELTY / self._since_note):
                self._noted_look, self._since_note = look, 0
                self._add(FrameNote(seconds, novelty, picture))

    def add_remark(self, seconds: float, text: str, cause: str) -> None:
        """Alerts are counted by their `cause`, since the words for one thing vary."""
        self._add(FrameNote(seconds, _REMARK_NOVELTY, None, text[:_TEXT_CHARS]))
        self.alerts.extend([(seconds, cause[:_TEXT_CHARS])] * self._takes_notes)

    def file(self, question: str, seconds: float, answer: str) -> None:
        question = question[:_TEXT_CHARS]
        if not question:
            return
        if not self.questions or self.questions[-1].text != question:
            self.questions.append(Question(seconds, question))
        self.questions[-1].answers.append((seconds, answer[:_TEXT_CHARS]))

    def promote(self) -> bool:
        """Moves on whatever is complete. Returns whether the summaries have changed."""
        moved = False
        while self._closed and not any(note.picture for note in self._closed[0].notes):
            self._summaries.append(self._closed.pop(0))
            moved = True
            if len(self._summaries) == limits.CHUNKS_IN_A_BLOCK:
                self._blocks.append(_merged(self._summaries))
                self._summaries = []
            if len(self._blocks) > limits.LONG_TERM_BLOCKS:  # the past gets coarser, and has no end
                self._blocks[:2] = [_merged(self._blocks[:2])]
        return moved

    def memory(self) -> WatchMemory:
        return WatchMemory(
            "\n\n".join(f"<{block.range}>\n{block.text}" for block in self._blocks),
            [ChunkSummary(span.index, span.range, span.text) for span in self._summaries],
        )

    def state(self) -> MemoryState:
        """Returns it as plain data, less the notes that have yet to be written."""

        def written(span: Span) -> Span:
            return replace(span, notes=[replace(n, picture=None) for n in span.notes if n.text])

        blocks, summaries, closed = (
            list(map(written, tier)) for tier in (self._blocks, self._summaries, self._closed)
        )
        questions = [(each.seconds, each.text, list(each.answers)) for each in self.questions]
        counts = self._in_chunk, self.frame_count
        spans = blocks, summaries, closed, written(self._open)
        return MemoryState(*spans, *counts, questions, list(self.alerts))

    def restore(self, state: MemoryState) -> None:
        self._blocks, self._summaries, self._closed = state.blocks, state.summaries, state.closed
        self._open, self._in_chunk, self.frame_count = state.open, state.in_chunk, state.frame_count
        self.alerts.extend(state.alerts)
        for seconds, text, answers in state.questions:
            self.questions.append(Question(seconds, text, deque(answers, _ANSWERS)))

    def _add(self, note: FrameNote) -> None:
        if not self._takes_notes:
            return
        self._open.changed = True
        notes = sorted([*self._open.notes, note], key=lambda each: each.seconds)
        self._open.notes = most_striking(notes, limits.NOTES_IN_A_SUMMARY)
        unwritten = self.unwritten
        for lost in set(unwritten).difference(most_striking(unwritten, limits.UNWRITTEN_NOTES)):
            lost.picture = None
        self._open.notes = [each for each in self._open.notes if each.picture or each.text]


def most_striking(notes: list[FrameNote], count: int) -> list[FrameNote]:
    """Returns the best notes, in order. Repeated words go first, and then the oldest."""
    first = {note.text: note for note in reversed(notes)}

    def worth(note: FrameNote) -> tuple[bool, bool, float, float]:
        is_new = not note.text or first[note.text] is note
        return note.begun, is_new, round(note.novelty, 1), note.seconds

    kept = set(sorted(notes, key=worth)[-count:])
    return [note for note in notes if note in kept]


def _merged(spans: list[Span]) -> Span:
    notes = [note for span in spans for note in span.notes if note.text]
    notes = most_striking(notes, limits.NOTES_IN_A_SUMMARY)
    return Span(
        spans[0].index, spans[0].start, spans[-1].end, notes, any(span.changed for span in spans)
    )


def as_prompt(memory: SceneMemory, request: str) -> str:
    """Returns all of the memory, for a gate that reads it."""
    asked = [
        f"{number}. <{question.seconds:.1f} seconds> {question.text}"
        + "".join(f"\n   <{seconds:.1f} seconds> {text}" for seconds, text in question.answers)
        for number, question in enumerate(memory.questions, start=1)
    ]
    noted = (span for span in memory.spans if any(note.text for note in span.notes))
    parts = {
        "[Video History]": [f"<{span.range}>\n{span.text}" for span in noted],
        "[Q&A History]": asked,
        QUERY_HEADER: [request] * bool(request),
    }
    return "\n\n".join("\n".join([name, *lines]) for name, lines in parts.items() if lines)
