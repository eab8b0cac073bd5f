"""This tool caller suits a model whose server offers it the tools, and parses what it writes."""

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
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.tools.writing import BaseCaller, MadeCalls, ReplyBudget
from antiphon_protocol import limits
from antiphon_protocol.decoding import Decoding
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.link import Toolbox


@runtime_checkable
class CallingChat(Chat, Protocol):
    """A calling chat parses calls itself. The only grammar that it follows is a `JsonGrammar`."""

    takes_tools: bool  # or else its server refused them at start-up

    @property
    def greedy_if_allowed(self) -> Decoding: ...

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

    async def _with_tools(
        self,
        reply: ReplyBudget,
        messages: Sequence[PromptMessage],
        toolbox: Toolbox,
        made: MadeCalls,
    ) -> AsyncGenerator[Output]:
        # The fallback makes a required call as JSON. Left to choose in that way, a small model
        # calls a tool in answer to a greeting, so any other request gets the server's refusal.
        if toolbox.required and not self.chat.takes_tools:
            return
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
            return self._force_call(reply, toolbox)
        decode_options = DecodeOptions(decoding=reply.decoding)
        return self.chat.generate(reply.messages, reply.left, reply.control, decode_options)

    async def _force_call(self, reply: ReplyBudget, toolbox: Toolbox) -> AsyncGenerator[Output]:
        """Ask for one call as JSON: first its name, then its arguments."""
        tools = {tool.name: tool for tool in toolbox.tools}

        def asking(words: str) -> ReplyBudget:
            asked = [*reply.messages, PromptMessage("user", [words])]
            return ReplyBudget(self.chat, asked, reply.left, reply.control, reply.decoding)

        tool = toolbox.tools[0]
        if len(tools) > 1:
            listed = "\n".join(f"{each.name}: {each.description}" for each in toolbox.tools)
            answer = asking(f"Which of these functions suits that best? Answer in JSON.\n{listed}")
            schema = {"properties": {"name": {"enum": list(tools)}}, "required": ["name"]}
            async for _ in answer.json(json.dumps(schema)):
                pass
            tool = next((each for name, each in tools.items() if f'"{name}"' in answer.text), tool)
        answer = asking(f"Give the arguments of {tool.name} for that, in JSON. {tool.description}")
        await answer.arguments(tool, "", "")
        for output in answer.take_unspoken():
            yield output
        if not answer.cut_short:
            yield _check(FunctionCall(tool.name, answer.text), toolbox)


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
