"""One reply, written in stretches: each goes on from the last, and all share one token limit."""

import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

import msgspec

from antiphon_engine.interfaces import (
    Chat,
    DecodeOptions,
    GrammarError,
    PromptMessage,
    PromptRead,
    Token,
)
from antiphon_engine.scheduling.job_control import JobControl
from antiphon_engine.tools import grammars
from antiphon_protocol.decoding import MODELS_OWN, Decoding
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.link import Tool, ToolUse

_PENDING = "This is still running. Its result will come later."


class ReplyBudget:
    def __init__(
        self,
        chat: Chat,
        messages: Sequence[PromptMessage],
        max_tokens: int,
        control: JobControl,
        decoding: Decoding = MODELS_OWN,
    ) -> None:
        self._decoding = decoding
        self._chat, self._messages, self._left, self._control = chat, messages, max_tokens, control
        self._prompted = False
        self.cut_short = False
        self.text = ""  # of the latest stretch

    async def stretch(self, decode_options: DecodeOptions) -> AsyncGenerator[PromptRead | Token]:
        self.text, decode_options = "", replace(decode_options, decoding=self._decoding)
        try:
            if self._left > 0:
                outputs = self._chat.generate(
                    self._messages, self._left, self._control, decode_options
                )
                async with aclosing(outputs):
                    async for output in outputs:
                        if isinstance(output, Token):
                            self._left, self.cut_short = self._left - 1, output.cut_short
                            self.text += output.text
                            yield output
                        elif not self._prompted:
                            self._prompted = True
                            yield output
                return
        except RequestError as error:
            if error.code is not ErrorCode.CONTEXT_TOO_LONG or not self._prompted:
                raise
        self.cut_short = True
        yield Token("", cut_short=True)

    async def unspoken(self, decode_options: DecodeOptions) -> AsyncGenerator[PromptRead | Token]:
        async with aclosing(self.stretch(decode_options)) as outputs:
            async for output in outputs:
                yield Token("", output.cut_short) if isinstance(output, Token) else output

    async def json(self, schema: str) -> AsyncGenerator[PromptRead | Token]:
        try:
            decode_options = DecodeOptions(grammar=grammars.arguments(schema, "", ""))
            async with aclosing(self.stretch(decode_options)) as outputs:
                async for output in outputs:
                    yield output
        except (GrammarError, TypeError) as error:
            message = f"response_format: The schema cannot be followed: {error}"
            raise RequestError(ErrorCode.INVALID_VALUE, message) from None

    async def arguments(
        self, tool: Tool, opening: str, tail: str, offered: Sequence[Tool] = ()
    ) -> AsyncGenerator[PromptRead | Token]:
        kept = opening.rstrip(" ")
        try:
            grammar = grammars.arguments(tool.parameters, opening[len(kept) :], tail)
            async with aclosing(self.unspoken(DecodeOptions(offered, kept, grammar))) as outputs:
                async for output in outputs:
                    yield output
        except (GrammarError, TypeError) as error:
            message = f"The parameters of the tool {tool.name!r} cannot be followed: {error}"
            raise RequestError(ErrorCode.INVALID_TOOL_SCHEMA, message) from None
        self.text = self.text.removesuffix(tail).strip()


def same_call(name: str, arguments: str) -> tuple[str, str]:
    """A key that two calls share if they differ only in how they are written."""
    try:
        return name, json.dumps(json.loads(arguments), sort_keys=True).lower()
    except (ValueError, RecursionError):
        return name, arguments


def already_made(messages: Sequence[PromptMessage]) -> set[tuple[str, str]]:
    """Calls that are still running, or were answered since the user last spoke."""
    return {
        same_call(part.name, part.arguments)
        for message in messages
        for part in message.parts
        if isinstance(part, ToolUse) and (part.output is None or message is messages[-1])
    }


def with_results(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    """Templates want an output after every call."""

    def filled(part: ToolUse) -> ToolUse:
        return part if part.output is not None else msgspec.structs.replace(part, output=_PENDING)

    return [
        PromptMessage(each.role, [filled(p) if isinstance(p, ToolUse) else p for p in each.parts])
        for each in messages
    ]
