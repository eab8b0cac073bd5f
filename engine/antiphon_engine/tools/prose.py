"""Puts tools, calls and results into words, for a prompt that has no syntax for them."""

import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

from antiphon_engine.context import joined
from antiphon_engine.interfaces import FunctionCall, Note, PromptMessage
from antiphon_protocol.link import Tool, ToolUse

TELL_RESULTS = Note(
    "Write your next words to the user, in plain spoken sentences. Nothing else has been done."
)


def as_prose(
    messages: Sequence[PromptMessage], worded: Callable[[Sequence[ToolUse]], Sequence[str]]
) -> list[PromptMessage]:
    """An output becomes a line of the user's, after their question: there it gets used."""
    stream: list[PromptMessage] = []
    for message in messages:
        if not message.parts:
            stream.append(message)
        for are_uses, run in itertools.groupby(message.parts, lambda p: isinstance(p, ToolUse)):
            parts = list(run)
            uses = [part for part in parts if isinstance(part, ToolUse)]
            stream.append(
                PromptMessage("user", worded(uses))
                if are_uses
                else PromptMessage(message.role, parts)
            )
    return joined(stream)


def information(uses: Sequence[ToolUse]) -> list[str]:
    """Word calls for a model with no tool training, which ignores anything less direct."""
    lines = [
        f"Information: {_about(use)} is under way."
        if use.output is None
        else f"Information: the result of {_about(use)} is: {_json_as_words(use.output)}"
        for use in uses
    ]
    answered = any(use.output is not None for use in uses)
    return [*lines, "Tell me all of this in one sentence."] if answered else lines


def results(uses: Sequence[ToolUse]) -> list[Note]:
    return [
        Note(f"---\nThe system is running {_about(use)}. Its result has not come yet.")
        if use.output is None
        else Note(f"---\nThe system ran {_about(use)}. Result: {_json_as_words(use.output)}")
        for use in uses
    ]


def abilities(tools: Sequence[Tool]) -> str:
    heading = "These tools are run for you in the background, and you are told their results:"
    rule = "Never say that something is booked, done or found until you have been told so."
    return "\n".join([heading, *(f"- {tool.name}: {tool.description}" for tool in tools), rule])


def ask_for(missing: str) -> Note:
    return Note(
        f"---\nNothing is done yet: the system still needs {missing}. "
        "Write your next words to the user, asking for it."
    )


def ask_to_confirm(call: FunctionCall) -> Note:
    return Note(
        f"---\nNothing is done yet. The system is ready to run {_about(call)}. Write your next "
        "words to the user, saying these details in one sentence and asking whether to go ahead."
    )


def _about(call: FunctionCall | ToolUse) -> str:
    name = call.name.replace("_", " ")
    return name if call.arguments == "{}" else f"{name} ({_json_as_words(call.arguments)})"


def _json_as_words(text: str) -> str:
    """A small model that is shown JSON answers in JSON."""

    def words(value: Any) -> str:
        if value in ({}, []):
            return "none"
        if isinstance(value, dict):
            return ", ".join(f"{key.replace('_', ' ')}: {words(v)}" for key, v in value.items())
        if isinstance(value, list):
            return "; ".join(map(words, value))
        return value if isinstance(value, str) else json.dumps(value)

    try:
        return words(json.loads(text))
    except (ValueError, RecursionError):
        return text
