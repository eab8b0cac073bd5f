"""Has the model read every word of some entries, a piece at a time, and write a note on each."""

import math
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from antiphon_gateway.conversation.state.history import Entry, Summary
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode

_TASK = (
    "What has the user said about themselves, their plans and their orders, and what has been done "
    "for them? Answer in one compact paragraph that keeps every name, number, day and place. If "
    "they corrected something, give only the new value. If there is nothing of the kind, say in "
    "one short sentence what the text is about."
)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z][a-z]\.)(?<!Mrs\.)\s+")
# A word with a digit, or with a capital where no sentence begins.
_NAME_OR_NUMBER = re.compile(r"\w*\d\w*|(?<=\s)[^\W\d_a-z]\w+")
_LONGEST_REMARK_CHARS = 400  # a longer message is a document, whose sentences are not quoted
_MOST_FACTS = 64
_QUOTES_SHARE = 1 / 2  # of the room for notes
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
        self._unread = deque(
            Summary(line, (e,), facts=_facts(e)) for e in block if (line := _line(e))
        )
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
            self._trim_quotes(self._notes_chars * _QUOTES_SHARE)
            self._merge_oldest()
        if not self._unread:
            self._trim_quotes(self._notes_chars - sum(len(note.gist) for note in self.notes))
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
                facts = tuple(dict.fromkeys(fact for line in self._piece for fact in line.facts))
                note = Summary(text, entries, parts, facts[-_MOST_FACTS:], _lost(facts, text))
                self.notes.insert(self._place, note)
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
                piece.append(replace(line, gist=line.text[:cut]))
                self._unread[0] = replace(line, gist=line.text[cut:])
        return piece

    def _trim_quotes(self, room: float) -> None:
        """Keeps the newest quotes that fit, so that none outlasts its own correction."""
        is_full = False
        for at, note in reversed(list(enumerate(self.notes))):
            while note.quotes and len(note.text) - len(note.gist) > room:
                self.notes[at] = note = replace(note, quotes=note.quotes[1:])
                is_full = True
            room = 0 if is_full else room - len(note.text) + len(note.gist)

    def _merge_oldest(self) -> None:
        size = sum(len(note.text) for note in self.notes)
        if len(self.notes) > 1 and self._notes_chars < size < self._merged_from:
            count = max(2, len(self.notes) // 2)
            self._unread.extend(
                Summary(n.text, (), (n.pruned(),), n.facts) for n in self.notes[:count]
            )
            self.notes, self._place, self._merged_from = self.notes[count:], 0, size


def _facts(entry: Entry) -> tuple[str, ...]:
    if entry.role != "user" or len(text := entry.text) > _LONGEST_REMARK_CHARS:
        return ()
    statements = (
        each
        for each in _SENTENCE_END.split(text)
        if not each.endswith("?") or re.search(r"\d{3}", each)
    )
    return tuple(filter(_NAME_OR_NUMBER.search, statements))


def _lost(facts: Sequence[str], gist: str) -> tuple[str, ...]:
    """Returns the sentences whose names or numbers a gist leaves out, as any model's may."""
    covered, lost = set(re.findall(r"\w+", gist.casefold())), list[str]()
    for fact in reversed(facts):
        words = {word.casefold() for word in _NAME_OR_NUMBER.findall(fact)}
        if not words <= covered:
            lost.insert(0, fact)
            covered |= words
    return tuple(lost)


def _line(entry: Entry) -> str:
    if use := entry.use:
        result = "" if use.output is None else f", which gave: {use.output}"
        return f"Assistant used {use.name} with {use.arguments}{result}"
    return entry.text and f"{entry.role.title()}: {entry.text}"
