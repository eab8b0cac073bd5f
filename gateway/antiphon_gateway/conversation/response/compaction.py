"""Keeps a context within its budget: old turns leave in a block, once they have been summarised.

The gateway has no tokenizer. It measures in bytes, and learns from replies what a token is worth.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from antiphon_gateway.conversation.response.summariser import Summariser
from antiphon_gateway.conversation.state import engine_requests
from antiphon_gateway.conversation.state.engine_requests import (
    context_bytes,
    context_of,
    entry_bytes,
    unfinished,
)
from antiphon_gateway.conversation.state.history import ContextWindow, Entry, Summary
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_protocol import link
from antiphon_protocol.session import RetentionRatio, Session

_TOKEN_BYTES = 4.0  # until the engine has counted a prompt
_PROMPT_SHARE = 7 / 8  # of the model's window; the rest is for the next turns
_NOTES_SHARE = 1 / 4  # of the budget
_QUICK_REREAD_TOKENS = 768  # about as many as are read while a reply plays
_FRAMES = 8  # of a camera, or one for each `_TOKENS_A_FRAME` of a larger budget
_TOKENS_A_FRAME = 1_024


@dataclass
class _Compaction:
    block: list[Entry]
    unframed: list[Entry]  # these lose their camera frames
    notes: tuple[Summary, ...]  # as they were when it began
    summariser: Summariser
    is_awaited: bool = False  # a response cannot start without it
    is_prefilling: bool = False  # the standby cache
    standby_entries: int | None = None  # how many were live when the standby cache last read them


class Compactor:
    def __init__(self, out: Outbox, window: ContextWindow) -> None:
        self._out, self.window = out, window
        self._history_tokens = 0
        self.model_tokens: int | None = None
        self.token_bytes = _TOKEN_BYTES
        self._overflow_bytes = math.inf  # of the smallest prompt that the model has refused
        self._merged_chars = math.inf  # of the notes, when a merge was last forced on them
        self._compaction: _Compaction | None = None
        self.failure: str | None = None  # why the last compaction was given up

    @property
    def is_busy(self) -> bool:
        return self._compaction is not None

    def attach(self, engine: link.EngineInfo) -> None:
        self._history_tokens, self.model_tokens = engine.history_tokens, engine.window

    def fork(self, window: ContextWindow) -> "Compactor":
        """Returns another, for a response whose long input must cost the conversation nothing."""
        other = Compactor(self._out, window)
        other._history_tokens, other.model_tokens = self._history_tokens, self.model_tokens
        return other

    def count(self, request: link.Request, tokens: int) -> None:
        """Learns what a token is worth from a prompt that the engine has read."""
        self.token_bytes, self._merged_chars = _request_bytes(request) / tokens, math.inf
        if self.model_tokens:
            self._overflow_bytes = math.inf

    def after_reply(self, settings: Session) -> None:
        if settings.truncation == "disabled":
            self.stop()
            return
        compaction = self._compaction or self._begin(settings)
        if compaction and compaction.summariser.is_done and self._is_quick_to_reread(compaction):
            self._finish(compaction)

    def make_room(self, settings: Session, refused: link.Request | None) -> bool:
        """Summarises for a response that does not fit. Returns whether it should try again."""
        if refused:
            self._overflow_bytes = min(self._overflow_bytes, _request_bytes(refused))
        if compaction := self._compaction or self._begin(settings, must=refused is not None):
            compaction.is_awaited = True
            self.advance()
        return compaction is not None

    def too_long(self, entries: Sequence[Entry], summary: str, refused: link.Request) -> bool:
        """Says whether no summary could help: the instructions and one item alone do not fit."""
        talk = [entry_bytes(entry) for entry in entries if entry.role != "system"]
        size = context_bytes(refused.context)
        least = size - sum(talk) + max(talk, default=0) - len(summary.encode())
        if self.model_tokens is None:
            return least > 0.9 * size
        # A token's worth is only an estimate, so what is near the line is tried after a summary.
        most = self._model_bytes * (1 if least > 0.9 * size else 1.25)
        return least > min(most, 0.98 * size)

    def largest(self, entries: Sequence[Entry], refused: link.Request) -> list[Entry]:
        """Returns the items without which the next response would have room."""
        size, sizes = _request_bytes(refused), {entry: entry_bytes(entry) for entry in entries}
        fixed = size - sum(sizes.values())
        if fixed > min(0.95 * size, 1.25 * self._model_bytes):
            return []  # the instructions and tools are the whole cause
        most = min(size, self._model_bytes) if self._model_bytes > fixed else size
        by_size, found = sorted(entries, key=sizes.__getitem__, reverse=True), []
        system = sum(sizes[entry] for entry in entries if entry.role == "system")
        # A user's long message must not be able to push the operator's rules out.
        if fixed + system > min(0.95 * size, 1.25 * self._model_bytes):
            for entry in by_size:
                if entry.role == "system" and system > 0.75 * (most - fixed):
                    system -= sizes[entry]
                    found.append(entry)
        talk = [entry for entry in by_size if entry.role != "system"]
        room = max(0.75 * (most - fixed - system), most / 20)
        return found + [entry for entry in talk if sizes[entry] > room] or talk[:1]

    def advance(self) -> None:
        if (compaction := self._compaction) is None:
            return
        (summariser := compaction.summariser).advance()
        if summariser.failure or not self._is_intact(compaction):
            self.stop()
            self.failure = summariser.failure
        elif summariser.is_done and compaction.is_awaited:
            self._finish(compaction)

    def prepare(self, settings: Session) -> None:
        """Has a second cache read the shorter context between turns, so that no turn waits."""
        compaction, live = self._compaction, self.window.live
        if not (compaction and compaction.summariser.is_done) or compaction.is_prefilling:
            return
        if compaction.standby_entries is not None and len(live) <= compaction.standby_entries + 3:
            self._finish(compaction)
            return
        gone, unframed = set(compaction.block), set(compaction.unframed)
        kept = [
            dataclasses.replace(entry, frame=None) if entry in unframed else entry
            for entry in live
            if entry not in gone
        ]
        after = ContextWindow(kept, tuple(compaction.summariser.notes))
        context = unfinished(context_of(settings.instructions, after.summary, kept, None))

        def ended(*_: object) -> None:
            compaction.is_prefilling = False

        compaction.is_prefilling, compaction.standby_entries = True, len(live)
        toolbox = engine_requests.toolbox(settings)
        self._out.start_job(ended, link.Prefill, context, toolbox, standby=True)

    def engine_lost(self) -> None:
        if compaction := self._compaction:
            compaction.summariser.stop()
            compaction.is_prefilling, compaction.standby_entries = False, None

    def stop(self, *, promote: bool = False) -> None:
        if compaction := self._compaction:
            compaction.summariser.stop()
            if compaction.standby_entries is not None:
                self._out.command(link.DropStandby(self._out.session, promote))
        self._compaction = None

    @property
    def _model_bytes(self) -> float:
        return (self.model_tokens or math.inf) * self.token_bytes

    def _begin(self, settings: Session, *, must: bool = False) -> _Compaction | None:
        window, tokens, retained = self.window, self._history_tokens, 0.5
        if isinstance(truncation := settings.truncation, RetentionRatio):
            retained = truncation.retention_ratio
            if (own := truncation.token_limits) and isinstance(own.post_instructions, int):
                tokens = own.post_instructions
        talk = [entry for entry in window.live if entry.role != "system"]
        system = [entry for entry in window.live if entry.role == "system"]
        fixed = context_of(settings.instructions, window.summary, system, None)
        size = _request_bytes(link.Request(fixed, 0, None, engine_requests.toolbox(settings)))
        most, budget = min(self._model_bytes, self._overflow_bytes), tokens * self.token_bytes
        if size < most:  # or else no summary would help, and the client must shorten them
            budget = max(0, min(budget, _PROMPT_SHARE * most - size))
        block = _oldest(talk, budget * retained) if sum(map(entry_bytes, talk)) > budget else []
        if must and not block:
            block = talk[:-1]
        gone = {entry for entry in block if entry.is_final}
        block = [entry for entry in talk if entry in gone or entry.too_long]
        framed = [entry for entry in talk if entry.frame and entry not in gone]
        most_frames = max(_FRAMES, self._history_tokens // _TOKENS_A_FRAME)
        unframed = framed[: -most_frames // 2] if len(framed) > most_frames else []
        notes_chars = _NOTES_SHARE * min(
            tokens * self.token_bytes, max(0, most - size) + len(window.summary)
        )
        if must:  # the notes give way to the items that must stay
            staying = sum(entry_bytes(entry) for entry in talk if entry not in gone)
            room = _PROMPT_SHARE * most - size + len(window.summary) - staying
            notes_chars = min(notes_chars, max(0, room))
        if not (block or unframed):
            # A deletion parts notes that had been merged, and they may then be what does not fit.
            if not (must and notes_chars < len(window.summary) < self._merged_chars):
                return None
            self._merged_chars = len(window.summary)
        summariser = Summariser(
            self._out,
            block,
            window.notes,
            # A small model keeps more of several short pieces than of one long one.
            piece_chars=round(min(max(2_000, self._history_tokens * _TOKEN_BYTES / 8), most / 2)),
            note_tokens=min(max(48, tokens // 8), 192),
            notes_chars=notes_chars,
        )
        self._compaction = _Compaction(block, unframed, window.notes, summariser)
        self.failure = None
        summariser.advance()
        return self._compaction

    def _is_intact(self, compaction: _Compaction) -> bool:
        """Says whether its notes are sure to tell of no item that has been deleted."""
        window = self.window
        is_done = compaction.summariser.is_done
        return not is_done or (
            window.notes is compaction.notes and all(entry in window for entry in compaction.block)
        )

    def _is_quick_to_reread(self, compaction: _Compaction) -> bool:
        live, gone = self.window.live, set(compaction.block)
        changed = itertools.dropwhile(lambda e: not gone and e not in compaction.unframed, live)
        size = sum(entry_bytes(entry) for entry in changed if entry not in gone)
        size += sum(len(note.text) for note in compaction.summariser.notes) if gone else 0
        return size <= _QUICK_REREAD_TOKENS * _TOKEN_BYTES

    def _finish(self, compaction: _Compaction) -> None:
        if is_intact := self._is_intact(compaction):
            gone = set(compaction.block)
            self.window.replace([entry for entry in self.window.live if entry not in gone])
            self.window.notes = tuple(compaction.summariser.notes)
            for entry in compaction.unframed:
                entry.frame = None
        self.stop(promote=is_intact)


def _oldest(entries: Sequence[Entry], keep: float) -> list[Entry]:
    """Returns the entries to lose so that the rest begins with an exchange, within `keep` bytes."""
    tails = list(itertools.accumulate(map(entry_bytes, reversed(entries))))[::-1]
    starts = [at for at, entry in enumerate(entries) if entry.role == "user" or entry.unprompted]
    return list(entries[: next((at for at in starts if tails[at] <= keep), max(starts, default=0))])


def _request_bytes(request: link.Request) -> int:
    tools = request.toolbox.tools if request.toolbox else ()
    declared = sum(len(tool.name) + len(tool.description) + len(tool.parameters) for tool in tools)
    return context_bytes(request.context) + declared
