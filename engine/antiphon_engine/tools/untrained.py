"""Calls by a model whose template knows nothing of tools."""

import itertools
import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from antiphon_engine.interfaces import UNCONSTRAINED, Chat, FunctionCall, Output, PromptMessage
from antiphon_engine.scheduling.job_control import JobControl
from antiphon_engine.tools.routing import Router
from antiphon_engine.tools.writing import ReplyBudget, already_made, same_call
from antiphon_protocol.decoding import MODELS_OWN, Decoding
from antiphon_protocol.link import Tool, Toolbox, ToolUse


class UntrainedCaller:
    def __init__(self, chat: Chat, router: Router) -> None:
        self.chat, self._router = chat, router

    async def prefill(
        self, messages: Sequence[PromptMessage], toolbox: Toolbox | None, control: JobControl
    ) -> None:
        if toolbox:
            await self._router.prefill(toolbox, control)
        await self.chat.prefill(_as_prose(messages), control)

    async def generate(
        self,
        messages: Sequence[PromptMessage],
        toolbox: Toolbox | None,
        max_tokens: int,
        control: JobControl,
        decoding: Decoding = MODELS_OWN,
    ) -> AsyncGenerator[Output]:
        writing = ReplyBudget(self.chat, _as_prose(messages), max_tokens, control, decoding)
        calls: list[FunctionCall] = []
        # After a tool's output it is time to answer, so such a model does not chain its calls.
        if toolbox and (toolbox.required or messages[-1].role == "user"):
            seen = set() if toolbox.required else already_made(messages)
            written = ""
            for tool in await self._router.choose(messages, toolbox, control):
                written += _introduction(tool, again=any(each.name == tool.name for each in calls))
                async with aclosing(writing.arguments(tool, written, "")) as outputs:
                    async for output in outputs:
                        yield output
                if writing.cut_short:
                    return
                written += f"{writing.text}\n"
                if (key := same_call(tool.name, writing.text)) not in seen:
                    seen.add(key)
                    calls.append(FunctionCall(tool.name, writing.text))
                    yield calls[-1]
        if not calls:
            async with aclosing(writing.stretch(UNCONSTRAINED)) as outputs:
                async for output in outputs:
                    yield output


def _introduction(tool: Tool, *, again: bool) -> str:
    if again:
        return "And for the other one, the details in JSON are: "
    purpose = " ".join((tool.description or tool.name).split())[:300]
    return f" I will use {tool.name} ({purpose}). From your request, the details in JSON are: "


def _as_prose(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    """An output becomes a line of the user's, after their question: there it gets used."""
    stream: list[PromptMessage] = []
    for message in messages:
        if not message.parts:
            stream.append(message)
        for are_uses, run in itertools.groupby(message.parts, lambda p: isinstance(p, ToolUse)):
            parts = list(run)
            uses = [part for part in parts if isinstance(part, ToolUse)]
            stream.append(
                PromptMessage("user", _information(uses))
                if are_uses
                else PromptMessage(message.role, parts)
            )
    runs = itertools.groupby(stream, lambda message: message.role)
    return [
        PromptMessage(role, [part for each in run for part in each.parts]) for role, run in runs
    ]


def _information(uses: Sequence[ToolUse]) -> list[str]:
    lines = []
    for use in uses:
        about = f"{use.name.replace('_', ' ')} ({_plainly(use.arguments)})"
        if use.output is None:
            lines.append(f"Information: {about} is under way.")
        else:
            lines.append(f"Information: the result of {about} is: {_plainly(use.output)}")
    answered = any(use.output is not None for use in uses)
    return [*lines, "Tell me all of this in one sentence."] if answered else lines


def _plainly(text: str) -> str:
    """JSON as words, or a small model answers in JSON."""

    def words(value: Any) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key.replace('_', ' ')}: {words(v)}" for key, v in value.items())
        if isinstance(value, list):
            return "; ".join(map(words, value))
        return value if isinstance(value, str) else json.dumps(value)

    try:
        return words(json.loads(text))
    except (ValueError, RecursionError):
        return text
