"""Makes items into the messages that the model reads, and measures them."""

import itertools
from collections.abc import Iterable, Sequence

import msgspec

from antiphon_gateway.conversation.state.history import Entry
from antiphon_protocol import limits, link
from antiphon_protocol.items import FunctionCall, InputText, Message

_PART_BYTES = 20  # for what a template puts around it
_PICTURE_BYTES = 270
_MOST_CHARS_A_TOKEN = 16  # on average, of any text
_TOO_LONG = "(This was too long to read.)"
_NO_PICTURE = "(A picture that was here can no longer be seen.)"


def context_of(
    instructions: str, summary: str, entries: Sequence[Entry], frame: str | None
) -> link.Context:
    """Returns the messages. A `frame` that no entry shows goes with the user's latest words."""
    if any(frame in entry.shown for entry in entries):
        frame = None
    host = frame_host(entries)
    # A call moves down to its output, which is the news that the next reply must speak of.
    answered = {e.use.id for e in entries if e.use and e.use.output is not None}
    messages = [link.ContextMessage("system", (instructions,) if instructions else ())]
    lead = list(itertools.takewhile(lambda entry: entry.role == "system", entries))
    messages += [link.ContextMessage("system", _parts_of(entry)) for entry in lead]
    if summary:
        messages.append(link.ContextMessage("user", (f"(Earlier: {summary})",)))
    for entry in entries[len(lead) :]:
        messages.append(_showing(frame if entry is host else entry.frame))
        if entry.briefing and entry is entries[-1]:
            messages.append(link.ContextMessage("user", (entry.briefing,)))
        if not (isinstance(entry.item, FunctionCall) and entry.item.call_id in answered):
            messages.append(link.ContextMessage(entry.role, _parts_of(entry)))
    if host is None:
        messages.append(_showing(frame))
    runs = itertools.groupby((m for m in messages if m.parts), lambda message: message.role)
    merged = [
        link.ContextMessage(role, tuple(p for m in run for p in m.parts)) for role, run in runs
    ]
    return tuple(merged) or (link.ContextMessage("user", ("",)),)


def unfinished(context: link.Context) -> link.Context:
    """Returns the context as a prefill needs it, ending with a message of the user's."""
    return context if context[-1].role == "user" else (*context, link.ContextMessage("user", ()))


def entry_bytes(entry: Entry) -> int:
    return _bytes(_parts_of(entry)) + (_PICTURE_BYTES if entry.frame else 0)


def context_bytes(context: link.Context) -> int:
    return _bytes(part for message in context for part in message.parts)


def cannot_fit(context: link.Context, model_tokens: int | None) -> bool:
    """Says whether a context is so long that only to count its tokens would hold others up."""
    most = limits.HISTORY_CHARS + limits.TEXT_CHARS
    size = sum(len(_text_of(part)) for message in context for part in message.parts)
    return size > min(most, (model_tokens or most) * _MOST_CHARS_A_TOKEN)


def frame_host(entries: Sequence[Entry]) -> Entry | None:
    """Returns the entry that a new frame would go with, if the user spoke last and showed none."""
    if entries and entries[-1].role == "user" and entries[-1].frame is None:
        return entries[-1]
    return None


def unsaid(words: str, sound: str | None = None) -> Entry:
    """Returns an entry that stands in a context for a turn that has not ended."""
    return Entry("", Message(role="user", content=[InputText(words)]), sounds={0: sound})


def _parts_of(entry: Entry) -> tuple[link.Part, ...]:
    if not entry.too_long:
        return (*[_NO_PICTURE] * entry.has_lost_pictures, *entry.parts)
    if (use := entry.use) is None:
        return (_TOO_LONG,)
    return (msgspec.structs.replace(use, arguments="{}", output=use.output and _TOO_LONG),)


def _bytes(parts: Iterable[link.Part]) -> int:
    return sum(
        _PICTURE_BYTES
        if isinstance(part, link.PictureRef)
        else _PART_BYTES + len(_text_of(part).encode())
        for part in parts
    )


def _text_of(part: link.Part) -> str:
    if isinstance(part, link.ToolUse):
        return part.arguments + (part.output or "")
    if isinstance(part, link.SoundRef):
        return part.transcript
    return part if isinstance(part, str) else ""


def _showing(frame: str | None) -> link.ContextMessage:
    return link.ContextMessage("user", (link.PictureRef(frame),) if frame else ())
