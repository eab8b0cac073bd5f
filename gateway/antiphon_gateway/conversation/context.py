"""Items as the messages that the model reads."""

import itertools
from collections.abc import Sequence

from antiphon_gateway.conversation.history import Entry
from antiphon_protocol import link
from antiphon_protocol.items import FunctionCall, InputText, Message


def context_of(
    instructions: str, summary: str, entries: Sequence[Entry], frame: str | None
) -> link.Context:
    """`frame`, unless the entries show it already, goes with the user's latest words."""
    if any(frame in entry.shown for entry in entries):
        frame = None
    host = frame_host(entries)
    # A call moves down to its output, which is the news that the next reply must speak of.
    answered = {e.use.id for e in entries if e.use and e.use.output is not None}
    messages = [link.Message("system", (instructions,) if instructions else ())]
    if summary:
        messages.append(link.Message("user", (f"(Earlier: {summary})",)))
    for entry in entries:
        messages.append(_showing(frame if entry is host else entry.frame))
        if entry.briefing and entry is entries[-1]:
            messages.append(link.Message("user", (entry.briefing,)))
        if not (isinstance(entry.item, FunctionCall) and entry.item.call_id in answered):
            messages.append(link.Message(entry.role, tuple(entry.parts)))
    if host is None:
        messages.append(_showing(frame))
    runs = itertools.groupby((m for m in messages if m.parts), lambda message: message.role)
    merged = [link.Message(role, tuple(p for m in run for p in m.parts)) for role, run in runs]
    return tuple(merged) or (link.Message("user", ("",)),)


def frame_host(entries: Sequence[Entry]) -> Entry | None:
    """The entry that a new frame would go with, if the user spoke last and showed none."""
    if entries and entries[-1].role == "user" and entries[-1].frame is None:
        return entries[-1]
    return None


def unsaid(words: str, sound: str | None = None) -> Entry:
    """Stands in a context for a turn that has not ended."""
    return Entry("", Message(role="user", content=[InputText(words)]), sounds={0: sound})


def _showing(frame: str | None) -> link.Message:
    return link.Message("user", (link.PictureRef(frame),) if frame else ())
