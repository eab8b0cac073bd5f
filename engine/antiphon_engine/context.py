"""Reads and extends a context, which is a list of prompt messages."""

import itertools
from collections.abc import Iterable, Sequence

from antiphon_engine.interfaces import Note, Picture, PromptMessage
from antiphon_protocol.link import ToolUse


def joined(messages: Iterable[PromptMessage]) -> list[PromptMessage]:
    """Join each run of messages that have the same role."""
    runs = itertools.groupby(messages, lambda message: message.role)
    return [PromptMessage(role, [p for each in run for p in each.parts]) for role, run in runs]


def with_instruction(messages: Sequence[PromptMessage], text: str) -> list[PromptMessage]:
    """Add a paragraph to the end of the instructions, so that their start stays cached."""
    own = list(messages[0].parts) if messages[0].role == "system" else []
    rest = messages[messages[0].role == "system" :]
    return [PromptMessage("system", [*own, Note(f"\n{text}" if own else text)]), *rest]


def with_note(messages: Sequence[PromptMessage], note: Note) -> list[PromptMessage]:
    return joined([*messages, PromptMessage("user", [note])])


def latest_words(messages: Sequence[PromptMessage]) -> str:
    """Return the last thing said in the user's last message, or else the last note in it."""
    parts = next((each.parts for each in reversed(messages) if each.role == "user"), ())
    texts = [part for part in parts if isinstance(part, str) and part]
    said = [text for text in texts if not isinstance(text, Note)]
    return (said or texts or [""])[-1]


def uses_in(messages: Sequence[PromptMessage]) -> list[ToolUse]:
    return [part for each in messages for part in each.parts if isinstance(part, ToolUse)]


def pictures_in(messages: Sequence[PromptMessage]) -> list[Picture]:
    return [part for message in messages for part in message.parts if isinstance(part, Picture)]


def as_judged(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    """Put a gate's close-up in each frame's place. It shows the news, and is encoded already."""

    def seen(part: str | Picture | ToolUse) -> str | Picture | ToolUse:
        if not isinstance(part, Picture):
            return part
        return part.judged_by.get(words, part.judged_by.get("")) or part

    words = latest_words(messages)
    return [PromptMessage(each.role, [*map(seen, each.parts)]) for each in messages]
