"""This writes a context as OpenAI-style chat messages, for a chat template or a model server.

A control token that a user has written is defused on the way, so that it is read as text.
"""

import hashlib
import itertools
import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from antiphon_engine.interfaces import Marked, Picture, PromptMessage
from antiphon_protocol.control_text import GATE_MARKS, broken_up
from antiphon_protocol.link import Tool, ToolUse

Json = dict[str, Any]


class MessageRenderer:
    """It writes the form that a chat template takes. A server's form differs in a few fields."""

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
