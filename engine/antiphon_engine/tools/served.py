"""This tool caller suits a model whose server offers it the tools, and parses what it writes."""

import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Protocol, runtime_checkable

import msgspec

from antiphon_engine.context import uses_in
from antiphon_engine.interfaces import (
    Chat,
    DecodeOptions,
    FunctionCall,
    Output,
    PromptMessage,
    Token,
)
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.tools.writing import BaseCaller, MadeCalls, ReplyBudget
from antiphon_protocol import limits
from antiphon_protocol.decoding import Decoding
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.link import Tool, Toolbox

_NO_FUNCTION = "(none)"
_CHOICE_TOKENS = 64


@runtime_checkable
class CallingChat(Chat, Protocol):
    """A calling chat parses calls itself. The only grammar that it follows is a `JsonGrammar`."""

    takes_tools: bool  # or else `call` would be refused

    def call(
        self,
        messages: Sequence[PromptMessage],
        toolbox: Toolbox,
        max_tokens: int,
        control: JobControl,
        decoding: Decoding,
    ) -> AsyncGenerator[Output]:
        """Generate a reply with these tools on offer. Its calls are not checked."""


class ServedCaller(BaseCaller):
    chat: CallingChat

    def _with_tools(
        self,
        reply: ReplyBudget,
        messages: Sequence[PromptMessage],
        toolbox: Toolbox,
        made: MadeCalls,
    ) -> AsyncGenerator[Output]:
        if self.chat.takes_tools:
            return self._offer_tools(reply, toolbox, made)
        return self._call_as_json(reply, toolbox, made, has_output=bool(uses_in(messages[-1:])))

    async def _offer_tools(
        self, reply: ReplyBudget, toolbox: Toolbox, made: MadeCalls
    ) -> AsyncGenerator[Output]:
        room = limits.CALLS_IN_A_RESPONSE if toolbox.parallel else 1
        outputs = self.chat.call(reply.messages, toolbox, reply.left, reply.control, reply.decoding)
        async with aclosing(outputs):
            async for output in outputs:
                if isinstance(output, FunctionCall):
                    _check(output, toolbox)
                    if not room or not made.add(output):
                        continue
                    room -= 1
                elif isinstance(output, Token):
                    if toolbox.required and output.text.strip():
                        break  # the server does not heed `tool_choice`
                    reply.left = 0 if output.cut_short else reply.left - 1
                yield output
        reply.cut_short = not reply.left

    def _fallback(self, reply: ReplyBudget, toolbox: Toolbox | None) -> AsyncGenerator[Output]:
        if toolbox and toolbox.required:
            return self._call_as_json(reply, toolbox, MadeCalls())
        decode_options = DecodeOptions(decoding=reply.decoding)
        return self.chat.generate(reply.messages, reply.left, reply.control, decode_options)

    async def _call_as_json(
        self, reply: ReplyBudget, toolbox: Toolbox, made: MadeCalls, *, has_output: bool = False
    ) -> AsyncGenerator[Output]:
        """Ask for one call as JSON: first its name, then its arguments."""
        if has_output and not toolbox.required:  # the user is waiting to hear it
            return
        if (tool := await self._choose(reply, toolbox)) is None:
            return
        words = f"Give the arguments of {tool.name} for that, in JSON. {tool.description}"
        answer = self._asking(reply, words, reply.left)
        await answer.arguments(tool, "", "")
        for output in answer.take_unspoken():
            yield output
        reply.cut_short = answer.cut_short
        if not answer.cut_short:
            call = _check(FunctionCall(tool.name, answer.text), toolbox)
            if made.add(call):
                yield call

    async def _choose(self, reply: ReplyBudget, toolbox: Toolbox) -> Tool | None:
        if toolbox.required and len(toolbox.tools) == 1:
            return toolbox.tools[0]
        choices = {tool.name: tool.description for tool in toolbox.tools}
        if not toolbox.required:
            choices[_NO_FUNCTION] = "No function is needed. Answer in words."
        listed = "\n".join(f"{name}: {description}" for name, description in choices.items())
        words = f"Which of these functions suits that best? Answer in JSON.\n{listed}"
        answer = self._asking(reply, words, _CHOICE_TOKENS)
        schema = {"properties": {"name": {"enum": list(choices)}}, "required": ["name"]}
        async for _ in answer.json(json.dumps(schema)):
            pass
        named = (tool for tool in toolbox.tools if f'"{tool.name}"' in answer.text)
        return next(named, toolbox.tools[0] if toolbox.required else None)

    def _asking(self, reply: ReplyBudget, words: str, most_tokens: int) -> ReplyBudget:
        asked = [*reply.messages, PromptMessage("user", [words])]
        return ReplyBudget(self.chat, asked, most_tokens, reply.control, reply.decoding)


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
