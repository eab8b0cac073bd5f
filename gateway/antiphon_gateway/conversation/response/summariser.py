"""Has the model read every word of some entries, a piece at a time, and write a note on each."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from antiphon_gateway.conversation.state.history import Entry, Summary
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode

_TASK = "Summarize this conversation in two sentences. Keep the names and the facts about the user."
_TRIES = 3  # for one piece, unless it was only too long
_SHORTEST_PIECE_CHARS = 64


class Summariser:
    """Adds notes, and merges old ones only for want of room, since each retelling loses facts."""

    def __init__(
        self,
        out: Outbox,
        block: Sequence[Entry],
        notes: Sequence[Summary],
        *,
        piece_chars: int,
        note_tokens: int,
        notes_chars: float,
    ) -> None:
        self._out, self._note_tokens = out, note_tokens
        self._piece_chars = self._fitting_chars = piece_chars
        self._notes_chars = notes_chars
        self._unread = deque(Summary(line, (e,)) for e in block if (line := _line(e)))
        self._piece: list[Summary] = []
        self._text = ""
        self._failures = 0
        self._place = len(notes)  # of the next note
        self._merged_from = math.inf  # the notes' size before the oldest were last merged
        self.notes = list(notes)
        self.job: int | None = None
        self.failure: str | None = None

    @property
    def is_done(self) -> bool:
        return not (self._unread or self._piece or self.failure)

    def advance(self) -> None:
        if self.job is not None or self.failure:
            return
        if not self._unread:
            self._merge_oldest()
        if self._unread:
            self._piece, self._text = self._next_piece(), ""
            text = "\n".join([*(line.text for line in self._piece), "", _TASK])
            request = link.Request((link.ContextMessage("user", (text,)),), self._note_tokens, None)
            self.job = self._out.start_job(self._handle, link.Generate, request, None, aside=True)

    def _handle(self, report: link.JobEvent, now: float) -> None:
        if isinstance(report, link.Words):
            self._text += report.text
        elif isinstance(report, link.Ended):
            if report.outcome == "done" and (text := self._text.strip()):
                entries = tuple(entry for line in self._piece for entry in line.entries)
                parts = tuple(part for line in self._piece for part in line.parts)
                self.notes.insert(self._place, Summary(text, entries, parts))
                self.job, self._piece, self._place = None, [], self._place + 1
                self._failures, self._piece_chars = 0, self._fitting_chars
            else:
                self._failed(report)
            self.advance()

    def stop(self) -> None:
        """Stops reading. The next `advance` starts the same piece again."""
        self._out.cancel(self.job)
        self._put_back()

    def _put_back(self) -> None:
        self._unread.extendleft(reversed(self._piece))
        self.job, self._piece = None, []

    def _failed(self, report: link.Ended) -> None:
        """Halves the piece, since a model that decodes greedily would fail on it again."""
        half = sum(len(line.text) for line in self._piece) // 2
        self._piece_chars = max(half, _SHORTEST_PIECE_CHARS)
        if report.code == ErrorCode.CONTEXT_TOO_LONG and half >= _SHORTEST_PIECE_CHARS:
            self._fitting_chars = half
        else:
            self._failures += 1
        self._put_back()
        if self._failures >= _TRIES:
            self.failure = report.message or "The model wrote nothing."

    def _next_piece(self) -> list[Summary]:
        piece, room = [], self._piece_chars
        while self._unread and len(self._unread[0].text) <= room:
            piece.append(self._unread.popleft())
            room -= len(piece[-1].text) + 1
        if self._unread and len((line := self._unread[0]).text) > self._piece_chars:
            # A long item is cut at the last line, sentence or word that ends in the second half.
            ends = (line.text.rfind(mark, room // 2, room) + 1 for mark in ("\n", ". ", " "))
            if cut := next(filter(None, ends), 0 if piece else room):
                piece.append(replace(line, text=line.text[:cut]))
                self._unread[0] = replace(line, text=line.text[cut:])
        return piece

    def _merge_oldest(self) -> None:
        size = sum(len(note.text) for note in self.notes)
        if len(self.notes) > 1 and self._notes_chars < size < self._merged_from:
            count = max(2, len(self.notes) // 2)
            self._unread.extend(Summary(n.text, (), (n.pruned(),)) for n in self.notes[:count])
            self.notes, self._place, self._merged_from = self.notes[count:], 0, size


def _line(entry: Entry) -> str:
    if use := entry.use:
        result = "" if use.output is None else f", which gave: {use.output}"
        return f"Assistant used {use.name} with {use.arguments}{result}"
    return entry.text and f"{entry.role.title()}: {entry.text}"
