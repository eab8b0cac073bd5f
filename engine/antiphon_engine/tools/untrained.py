"""This tool caller suits a model whose template knows nothing of tools."""

import itertools
import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from antiphon_engine.interfaces import UNCONSTRAINED, Chat, FunctionCall, Output, PromptMessage
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.tools.routing import Router
from antiphon_engine.tools.writing import BaseCaller, MadeCalls, ReplyBudget
from antiphon_protocol.link import Tool, Toolbox, ToolUse


class UntrainedCaller(BaseCaller):
    def __init__(self, chat: Chat, router: Router) -> None:
        super().__init__(chat)
        self._router = router

    async def prefill(
        self, messages: Sequence[PromptMessage], toolbox: Toolbox | None, control: JobControl
    ) -> None:
        if toolbox:
            await self._router.prefill(toolbox, control)
        await self.chat.prefill(_as_prose(messages), control)

    def _context(self, messages: Sequence[PromptMessage]) -> list[PromptMessage]:
        return _as_prose(messages)

    def _fallback(self, reply: ReplyBudget, toolbox: Toolbox | None) -> AsyncGenerator[Output]:
        return reply.generate(UNCONSTRAINED)

    async def _with_tools(
        self,
        reply: ReplyBudget,
        messages: Sequence[PromptMessage],
        toolbox: Toolbox,
        made: MadeCalls,
    ) -> AsyncGenerator[Output]:
        # After a tool's output it is time to answer, so such a model does not chain its calls.
        if not toolbox.required and messages[-1].role != "user":
            return
        written, called = "", set[str]()
        for tool in await self._router.choose(messages, toolbox, reply.control):
            written += _introduction(tool, again=tool.name in called)
            async with aclosing(reply.arguments(tool, written, "")) as outputs:
                async for output in outputs:
                    yield output
            if reply.cut_short:
                return
            written += f"{reply.text}\n"
            if made.add(call := FunctionCall(tool.name, reply.text)):
                called.add(tool.name)
                yield call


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
        about = f"{use.name.replace('_', ' ')} ({_json_as_words(use.arguments)})"
        if use.output is None:
            lines.append(f"Information: {about} is under way.")
        else:
            lines.append(f"Information: the result of {about} is: {_json_as_words(use.output)}")
    answered = any(use.output is not None for use in uses)
    return [*lines, "Tell me all of this in one sentence."] if answered else lines


def _json_as_words(text: str) -> str:
    """A small model that is shown JSON answers in JSON."""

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
