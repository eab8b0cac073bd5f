"""Calls by a model whose server offers it the tools, and parses what it writes."""

import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Protocol, runtime_checkable

import msgspec

from antiphon_engine.interfaces import (
    Chat,
    DecodeOptions,
    FunctionCall,
    Output,
    PromptMessage,
    Token,
)
from antiphon_engine.scheduling.job_control import JobControl
from antiphon_engine.tools.writing import ReplyBudget, already_made, same_call, with_results
from antiphon_protocol import limits
from antiphon_protocol.decoding import MODELS_OWN, Decoding
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.link import Toolbox


@runtime_checkable
class CallingChat(Chat, Protocol):
    """The only grammar that it follows is a `JsonGrammar`."""

    def call(
        self,
        messages: Sequence[PromptMessage],
        toolbox: Toolbox,
        max_tokens: int,
        control: JobControl,
        decoding: Decoding,
    ) -> AsyncGenerator[Output]:
        """A reply with these tools on offer. Its calls are not checked."""


class ServedCaller:
    def __init__(self, chat: CallingChat) -> None:
        self.chat = chat

    async def prefill(
        self, messages: Sequence[PromptMessage], toolbox: Toolbox | None, control: JobControl
    ) -> None:
        decode_options = DecodeOptions(toolbox.tools if toolbox else ())
        await self.chat.prefill(with_results(messages), control, decode_options)

    async def generate(
        self,
        messages: Sequence[PromptMessage],
        toolbox: Toolbox | None,
        max_tokens: int,
        control: JobControl,
        decoding: Decoding = MODELS_OWN,
    ) -> AsyncGenerator[Output]:
        filled, left = with_results(messages), max_tokens
        if toolbox:
            seen = set() if toolbox.required else already_made(messages)
            room, answered = limits.CALLS_IN_A_RESPONSE if toolbox.parallel else 1, False
            outputs = self.chat.call(filled, toolbox, left, control, decoding)
            async with aclosing(outputs):
                async for output in outputs:
                    if isinstance(output, FunctionCall):
                        _check(output, toolbox)
                        if not room or (key := same_call(output.name, output.arguments)) in seen:
                            continue
                        seen.add(key)
                        room, answered = room - 1, True
                    elif isinstance(output, Token):
                        if toolbox.required and output.text.strip():
                            break  # the server does not heed `tool_choice`
                        left = 0 if output.cut_short else left - 1
                        answered = answered or bool(output.text.strip())
                    yield output
            if answered or not left:
                return
        rest: AsyncGenerator[Output]
        if toolbox and toolbox.required:
            rest = self._insist(filled, toolbox, left, control, decoding)
        else:
            rest = self.chat.generate(filled, left, control, DecodeOptions(decoding=decoding))
        async with aclosing(rest):
            async for output in rest:
                yield output

    async def _insist(
        self,
        messages: Sequence[PromptMessage],
        toolbox: Toolbox,
        max_tokens: int,
        control: JobControl,
        decoding: Decoding,
    ) -> AsyncGenerator[Output]:
        """One call, asked for as JSON: first its name, then its arguments."""
        tools = {tool.name: tool for tool in toolbox.tools}

        def asking(words: str) -> ReplyBudget:
            asked = [*messages, PromptMessage("user", [words])]
            return ReplyBudget(self.chat, asked, max_tokens, control, decoding)

        tool = toolbox.tools[0]
        if len(tools) > 1:
            listed = "\n".join(f"{each.name}: {each.description}" for each in toolbox.tools)
            writing = asking(f"Which of these functions suits that best? Answer in JSON.\n{listed}")
            schema = {"properties": {"name": {"enum": list(tools)}}, "required": ["name"]}
            async for _ in writing.json(json.dumps(schema)):
                pass
            tool = next((each for name, each in tools.items() if f'"{name}"' in writing.text), tool)
        writing = asking(f"Give the arguments of {tool.name} for that, in JSON. {tool.description}")
        async with aclosing(writing.arguments(tool, "", "")) as outputs:
            async for output in outputs:
                yield output
        if not writing.cut_short:
            yield _check(FunctionCall(tool.name, writing.text), toolbox)


def _check(call: FunctionCall, toolbox: Toolbox) -> FunctionCall:
    if not any(tool.name == call.name for tool in toolbox.tools):
        message = f"The model called {call.name[:100]!r}, which is not one of the tools."
        raise RequestError(ErrorCode.ENGINE_ERROR, message)
    try:
        msgspec.json.decode(call.arguments, type=dict)
    except (msgspec.DecodeError, RecursionError):
        message = f"The model called {call.name!r} with arguments that are not a JSON object."
        raise RequestError(ErrorCode.ENGINE_ERROR, message) from None
    return call
