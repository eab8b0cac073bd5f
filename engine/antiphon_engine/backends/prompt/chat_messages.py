"""This module lays a context out as OpenAI-style messages, for a chat template or a server.

A control token that a user has written is defused on the way, so that it is read as text.
"""

import hashlib
import itertools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec

from antiphon_engine.interfaces import Marked, Picture, PromptMessage
from antiphon_protocol.control_text import GATE_MARKS, broken_up
from antiphon_protocol.link import Tool, ToolUse

Json = dict[str, Any]

_SYSTEM_LABEL = "System message:"


class MessageRenderer:
    """This renderer writes messages as a chat template takes them."""

    def __init__(self, control: re.Pattern[str], *, sees: bool) -> None:
        self._control, self._sees = control, sees
        self.calls_together = True  # several calls may stand in one message

    def render(self, messages: Sequence[PromptMessage]) -> list[Json]:
        return [turn for message in messages for turn in self._turns(message)]

    def tool(self, tool: Tool) -> Json:
        function = {
            "name": tool.name,
            "description": defused(tool.description, self._control),
            "parameters": self._defused_json(json.loads(tool.parameters)),
        }
        return {"type": "function", "function": function}

    def _turns(self, message: PromptMessage) -> list[Json]:
        turns: list[Json] = []
        for are_calls, run in itertools.groupby(message.parts, lambda p: isinstance(p, ToolUse)):
            parts = list(run)
            if not are_calls or not turns:
                turns.append({"role": message.role, "content": self._content(parts)})
            uses = [part for part in parts if isinstance(part, ToolUse)]
            size = len(uses) if self.calls_together else 1
            for start in range(0, len(uses), size or 1):
                if start:
                    turns.append({"role": message.role, "content": self._content([])})
                together = uses[start : start + size]
                turns[-1]["tool_calls"] = [self._call(use) for use in together]
                turns += filter(None, map(self._result, together))
        return turns or [{"role": message.role, "content": self._content([])}]

    def _content(self, parts: Sequence[object]) -> str | list[Json]:
        blocks = self._blocks(parts)
        return blocks if self._sees else "".join(each["text"] for each in blocks)

    def _blocks(self, parts: Sequence[object]) -> list[Json]:
        blocks: list[Json] = []
        for is_text, run in itertools.groupby(parts, lambda part: isinstance(part, str)):
            if is_text:
                lines = (defused(part, self._control) for part in run if isinstance(part, str))
                blocks.append({"type": "text", "text": "\n".join(lines)})
            else:
                blocks += [self._image(part) for part in run if isinstance(part, Picture)]
        return blocks

    def _image(self, picture: Picture) -> Json:
        return {"type": "image"}

    def _call(self, use: ToolUse) -> Json:
        function = {"name": use.name, "arguments": self._arguments(use)}
        return {"id": short_id(use), "type": "function", "function": function}

    def _arguments(self, use: ToolUse) -> Json | str:
        try:
            return self._defused_json(msgspec.json.decode(use.arguments, type=Json))
        except (msgspec.DecodeError, RecursionError):  # a client may store any text
            return {}

    def _result(self, use: ToolUse) -> Json | None:
        if use.output is None:
            return None
        content = self._content([use.output])
        return {"role": "tool", "tool_call_id": short_id(use), "name": use.name, "content": content}

    def _defused_json(self, value: Json) -> Json:
        """It takes decoded JSON, since in JSON as it was sent an escape may hide a token."""
        safe: Json = json.loads(defused(json.dumps(value, ensure_ascii=False), self._control))
        return safe


def defused(text: str, control: re.Pattern[str], meant: Collection[str] = ()) -> str:
    return broken_up(text, control, GATE_MARKS if isinstance(text, Marked) else meant)


def any_of(texts: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


def short_id(use: ToolUse) -> str:
    """Return a call's id as nine letters and digits, on which some templates insist."""
    return hashlib.sha256(use.id.encode()).hexdigest()[:9]


def layouts(messages: Sequence[PromptMessage]) -> Iterator[list[PromptMessage]]:
    """Yield the context as it is, and then each different rearrangement, the slightest first.

    A chat template may refuse a context, or leave part of it out. Each layout keeps the messages in
    order, so a context that grows still begins with the same prompt.
    """
    tried: list[list[PromptMessage]] = []
    for layout in _rearranged(messages):
        if layout not in tried:
            tried.append(layout)
            yield layout


def _rearranged(messages: Sequence[PromptMessage]) -> Iterator[list[PromptMessage]]:
    system, rest = split_instructions(messages)
    # Templates show no picture in a system message.
    if not any(each.role == "system" and _has_picture(each) for each in messages):
        yield list(messages)
    # Calls stay in the model's own syntax if they can, since it copies what it sees.
    for arrange in (list, _calls_apart):
        yield arrange([*system, *rest])
        yield arrange([*system, *_strict_turns(rest)])
        yield arrange(_strict_turns([*system, *rest]))
    for turns in (calls_as_text(rest), transcript(rest)):
        yield [*system, *_strict_turns(turns)]
        yield _strict_turns([*system, *turns])


def split_instructions(
    messages: Sequence[PromptMessage],
) -> tuple[list[PromptMessage], list[PromptMessage]]:
    """Split off any opening system message. In the rest, later ones become the user's."""
    opens = messages[0].role == "system" and not _has_picture(messages[0])
    rest = [
        PromptMessage("user", [_SYSTEM_LABEL, *each.parts]) if each.role == "system" else each
        for each in messages[opens:]
    ]
    return list(messages[:opens]), rest


def two_sided(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    """Join messages so that the assistant's turns alternate with the user's, who has the rest."""
    return [
        PromptMessage(
            "assistant" if theirs else "user", [part for each in run for part in each.parts]
        )
        for theirs, run in itertools.groupby(messages, lambda each: each.role == "assistant")
    ]


def calls_as_text(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    """Make each call, with its output, a line of the user's."""
    return [
        PromptMessage("user", list(map(_in_words, uses)))
        if (uses := [part for part in each.parts if isinstance(part, ToolUse)])
        else each
        for each in _calls_apart(messages)
    ]


def transcript(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    """Make the turns one message of the user's, each under its speaker's name."""
    named = ([f"{each.role.capitalize()}:", *each.parts] for each in calls_as_text(messages))
    return [PromptMessage("user", list(itertools.chain.from_iterable(named)))]


def _strict_turns(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    if not messages or messages[0].role == "assistant":
        messages = [PromptMessage("user", [""]), *messages]
    turns = two_sided(messages)
    # A call and its output do not count as the assistant's turn.
    for at, turn in enumerate(turns[:-1]):
        if turn.parts and isinstance(turn.parts[-1], ToolUse):
            turns[at] = PromptMessage(turn.role, [*turn.parts, ""])
    return turns


def _calls_apart(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    """Some templates show either a message's calls or its words."""
    apart = []
    for message in messages:
        runs = itertools.groupby(message.parts, lambda part: isinstance(part, ToolUse))
        apart += [PromptMessage(message.role, list(run)) for _, run in runs] or [message]
    return apart


def _in_words(use: ToolUse) -> str:
    outcome = "is still running." if use.output is None else f"gave: {use.output}"
    return f"Your call of {use.name} with {use.arguments} {outcome}"


def _has_picture(message: PromptMessage) -> bool:
    return any(isinstance(part, Picture) for part in message.parts)
