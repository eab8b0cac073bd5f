"""Turns a conversation's history into plain data, and back. Sound and pictures are left out."""

import math
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from antiphon_gateway.conversation.agent import AgentState
from antiphon_gateway.conversation.response.responder import ResponderState
from antiphon_gateway.conversation.state.history import Entry, History, Summary
from antiphon_gateway.conversation.state.playback import Playback
from antiphon_gateway.conversation.state.settings import updated
from antiphon_gateway.conversation.watch.watcher import WatchState
from antiphon_gateway.parsing import Json
from antiphon_protocol import items, limits, link
from antiphon_protocol.session import Session

_RETIRED_CHARS = 65_536  # past this, items that are in the summary are not kept beside it
_CUT_OFF = "The server restarted while this ran. It may have taken effect, so do not run it again."


class _Entry(Struct, omit_defaults=True):
    item: items.Item  # as it was heard
    is_live: bool = True
    use: link.ToolUse | None = None
    notes: tuple[link.Note, ...] = ()
    stand_in: str = ""
    sound_ms: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    was_cut: bool = False
    unprompted: bool = False
    too_long: bool = False


class _Summary(Struct, omit_defaults=True):
    gist: str
    facts: tuple[str, ...] = ()
    quotes: tuple[str, ...] = ()
    entries: tuple[str, ...] = ()
    parts: tuple["_Summary", ...] = ()


class HistoryState(Struct):
    entries: Annotated[list[_Entry], Meta(max_length=3 * limits.ITEMS)]
    summaries: Annotated[list[_Summary], Meta(max_length=limits.ITEMS)]


class ConversationState(Struct):
    settings: Json
    history: HistoryState
    agent: AgentState
    watch: WatchState | None
    frame_ms: float  # the time of the last frame, from which later ones count
    language: str | None
    responder: ResponderState


def checked_settings(state: ConversationState, session_id: str) -> Session:
    model = str(state.settings.get("model", ""))[: limits.NAME_CHARS]
    return updated(Session(id=session_id, model=model), state.settings)


def history_state(history: History) -> HistoryState:
    window = history.window
    evicted = [entry for entry in window.live if entry.evicted]
    retired = [e for e in history.entries if e not in window and not _is_record(e)]
    keeps_sources = sum(entry.size for entry in retired) <= _RETIRED_CHARS
    kept = (e for e in (*evicted, *history.entries) if keeps_sources or e in window)
    entries = [saved for entry in kept if (saved := _saved(entry, is_live=entry in window))]
    return HistoryState(entries, [_summary(note, keeps_sources) for note in window.notes])


def restore_history(history: History, state: HistoryState) -> None:
    entries = {saved.item.id: (_entry(saved), saved.is_live) for saved in state.entries}
    for entry, _ in entries.values():
        history.add(entry)

    def summary(saved: _Summary) -> Summary:
        sources = tuple(entries[each][0] for each in saved.entries if each in entries)
        return Summary(
            saved.gist, sources, tuple(map(summary, saved.parts)), saved.facts, saved.quotes
        )

    history.window.replace([entry for entry, is_live in entries.values() if is_live])
    history.window.notes = tuple(map(summary, state.summaries))


def _is_record(entry: Entry) -> bool:
    """The model reads none of these, tools are listed again, and no approval is awaited."""
    return isinstance(entry.item, items.McpRecord)


def _saved(entry: Entry, *, is_live: bool) -> _Entry | None:
    item, use = entry.snapshot(), entry.use
    if isinstance(item, items.McpCall) and use and use.output is None:
        error = items.McpToolError(_CUT_OFF)
        item = msgspec.structs.replace(item, status="incomplete", error=error)
        use = msgspec.structs.replace(use, output=_CUT_OFF)
    elif not entry.is_final or _is_record(entry):
        return None
    sound_ms = entry.playback.length_ms if entry.playback else None
    flags = entry.was_cut, entry.unprompted, entry.too_long
    return _Entry(item, is_live, use, entry.notes, entry.stand_in, sound_ms, *flags)


def _entry(saved: _Entry) -> Entry:
    entry = Entry(saved.item.id or "", saved.item, notes=saved.notes, use=saved.use)
    entry.stand_in, entry.cancelled = saved.stand_in, saved.was_cut
    entry.unprompted, entry.too_long = saved.unprompted, saved.too_long
    if saved.sound_ms is not None:  # the client may still be playing it, and may truncate it
        playback = Playback(0.0, lambda: None)
        playback.add_words(entry.text, round(saved.sound_ms))
        playback.add_sound(saved.sound_ms, 0.0)
        playback.end(whole=not saved.was_cut)
        playback.interrupt(math.inf)
        entry.playback = playback
    return entry


def _summary(note: Summary, keeps_sources: bool) -> _Summary:
    if not keeps_sources:
        return _Summary(note.gist, note.facts, note.quotes)
    parts = tuple(_summary(part, keeps_sources) for part in note.parts)
    return _Summary(note.gist, note.facts, note.quotes, tuple(e.id for e in note.entries), parts)
