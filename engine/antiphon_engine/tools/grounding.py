"""Tells an argument that somebody has given from one that the model has made up.

A value that was given is in the dialogue, or follows from it, as "19:00" does from "seven in the
evening". The model is sure of such a value. It is unsure of an invention, since others would do.
"""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from antiphon_engine.interfaces import PromptMessage, Token
from antiphon_protocol.link import Tool, ToolUse

_SURE = 0.7  # derived values have measured over 0.85, and inventions under 0.5
_PROSE_WORDS = 6  # a longer text is the model's to compose
_WORD = re.compile(r"\d+|[^\W\d_]+")
_KEY = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*")\s*:')
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class Argument:
    name: str
    value: Any
    chance: float  # of its least likely token


class Evidence:
    """The evidence is what the user, the tools and the eyes have told the model."""

    def __init__(self, messages: Sequence[PromptMessage]) -> None:
        told = [
            part.output or "" if isinstance(part, ToolUse) else part
            for message in messages
            for part in message.parts
            if isinstance(part, ToolUse) or (message.role == "user" and isinstance(part, str))
        ]
        words = _WORD.findall(" ".join(map(str, told)).casefold())
        self._words, self._run = set(words), f" {' '.join(words)} "

    def quotes(self, value: Any) -> bool:
        """Say whether each part of a value is there word for word, however it is spaced."""
        letters = ["".join(_WORD.findall(leaf.casefold())) for leaf in _leaves(value)]
        return all(
            each and re.search(f" {' ?'.join(map(re.escape, each))} ", self._run)
            for each in letters
        )

    def supports(self, argument: Argument) -> bool:
        if argument.value is None or argument.value == "":
            return False
        if argument.chance >= _SURE or self.quotes(argument.value):
            return True
        words = [word for leaf in _leaves(argument.value) for word in _WORD.findall(leaf)]
        unseen = [word for word in words if word.casefold() not in self._words]
        if any(word.isdigit() for word in unseen):
            return False
        is_reworded = 2 * len(unseen) < len(words) and not any(w.istitle() for w in unseen)
        return is_reworded or len(words) >= _PROSE_WORDS


class ArgumentCheck:
    """A check follows one call's arguments as they are written."""

    def __init__(self, tool: Tool, evidence: Evidence) -> None:
        schema = json.loads(tool.parameters)
        self._properties, self._evidence = schema.get("properties") or {}, evidence
        self.required: list[str] = schema.get("required") or []

    def missing(self, tokens: Sequence[Token]) -> str | None:
        """Describe the first required argument so far that nobody has given."""
        for argument in _arguments(tokens):
            if argument.name in self.required and not self._stands(argument):
                described = self._schema(argument.name).get("description")
                return f"{argument.name} ({described})" if described else argument.name
        return None

    def given(self, tokens: Sequence[Token]) -> dict[str, Any]:
        """Return the arguments, without the optional ones that were made up."""
        return {each.name: each.value for each in _arguments(tokens) if self._stands(each)}

    def _stands(self, argument: Argument) -> bool:
        schema = self._schema(argument.name)
        if argument.value is None:
            return _takes_null(schema)
        # The schema's own choices are nobody's invention.
        is_choice = "enum" in schema or "const" in schema or argument.value == schema.get("default")
        return is_choice or self._evidence.supports(argument)

    def _schema(self, name: str) -> dict[str, Any]:
        schema = self._properties.get(name)
        return schema if isinstance(schema, dict) else {}


def _takes_null(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return "null" in schema.get("type", ()) or any(map(_takes_null, branches))


def _arguments(tokens: Sequence[Token]) -> Iterator[Argument]:
    """Yield the members of a JSON object that are whole so far."""
    text = "".join(token.text for token in tokens)
    ends = list(itertools.accumulate(len(token.text) for token in tokens))
    at = 0
    while key := _KEY.match(text, at):
        try:
            value, at = _DECODER.raw_decode(text, len(text) - len(text[key.end() :].lstrip()))
        except ValueError:
            return
        if type(value) in (int, float) and text[at:].lstrip()[:1] not in (",", "}"):
            return  # more digits may come
        # The token that closes a string also says whether another member follows.
        last = at - isinstance(value, str | list | dict)
        own = (
            t for t, end in zip(tokens, ends, strict=True) if key.end() < end < last + len(t.text)
        )
        yield Argument(json.loads(key[1]), value, min((t.chance for t in own), default=1.0))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif isinstance(value, float) and value.is_integer():
        yield str(int(value))
    elif value is not None and not isinstance(value, bool):
        yield str(value)
