"""Calls by a model whose own template offers it the tools."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from antiphon_engine.interfaces import (
    CallSyntax,
    Chat,
    DecodeOptions,
    FunctionCall,
    Output,
    PromptMessage,
    Token,
)
from antiphon_engine.scheduling.job_control import JobControl
from antiphon_engine.tools import grammars
from antiphon_engine.tools.writing import ReplyBudget, already_made, same_call, with_results
from antiphon_engine.util import partial_mark, shared_prefix
from antiphon_protocol import limits
from antiphon_protocol.decoding import MODELS_OWN, Decoding
from antiphon_protocol.link import Tool, Toolbox

# A model may forget the mark before a call, or lay it out in its own way.
_BARE_CALLS = [
    f"{{{space}{key}"
    for space in ("", " ", "\n", "\n ", "\n  ", "\n    ")
    for key in ('"name"', '"type": "function"')
]
_MARK = re.compile(r"<[^>]*>|\[[^]]*]|\S+")


class TrainedCaller:
    def __init__(self, chat: Chat, syntax: CallSyntax) -> None:
        self.chat, self._syntax = chat, syntax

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
        writing = ReplyBudget(self.chat, with_results(messages), max_tokens, control, decoding)
        answered = False
        if toolbox:
            seen = set() if toolbox.required else already_made(messages)
            async with aclosing(self._with_tools(writing, toolbox, seen)) as outputs:
                async for output in outputs:
                    said = isinstance(output, Token) and bool(output.text.strip())
                    answered = answered or said or isinstance(output, FunctionCall)
                    yield output
        if not answered and not writing.cut_short:
            async with aclosing(_Speech(self._syntax, ()).of(writing)) as outputs:
                async for output in outputs:
                    yield output

    async def _with_tools(
        self, writing: ReplyBudget, toolbox: Toolbox, seen: set[tuple[str, str]]
    ) -> AsyncGenerator[Output]:
        syntax, tools, speech = self._syntax, toolbox.tools, _Speech(self._syntax, toolbox.tools)
        if not toolbox.required:
            async with aclosing(speech.of(writing)) as outputs:
                async for output in outputs:
                    yield output
            if not speech.began_call:
                return
        written = speech.text + syntax.opener
        ending = syntax.closer[: shared_prefix(syntax.closer, syntax.between or syntax.closer)]
        tail = ending[: len(ending) - len(ending.lstrip("}])\n"))]
        for _ in range(limits.CALLS_IN_A_RESPONSE):
            named = {tool.name + syntax.middle: tool for tool in tools}
            if len(named) > 1:
                decode_options = DecodeOptions(tools, written, grammars.one_of(named))
                async with aclosing(writing.unspoken(decode_options)) as outputs:
                    async for output in outputs:
                        yield output
                        named = {k: v for k, v in named.items() if k.startswith(writing.text)}
                        if len(named) == 1:
                            break
            start, tool = next(iter(named.items()))
            async with aclosing(writing.arguments(tool, written + start, tail, tools)) as outputs:
                async for output in outputs:
                    yield output
            if writing.cut_short or (key := same_call(tool.name, writing.text)) in seen:
                return
            seen.add(key)
            yield FunctionCall(tool.name, writing.text)
            written += start + writing.text
            if not (
                toolbox.parallel and syntax.between and await self._goes_on(writing, written, tools)
            ):
                return
            written += syntax.between

    async def _goes_on(self, writing: ReplyBudget, written: str, tools: Sequence[Tool]) -> bool:
        between = self._syntax.between or ""
        shared = between[: shared_prefix(between, self._syntax.closer)]
        sign = "".join(between[len(shared) :].split()[:1])
        async with aclosing(writing.unspoken(DecodeOptions(tools, written + shared))) as outputs:
            async for _ in outputs:
                if (text := writing.text.strip()).startswith(sign) or not sign.startswith(text):
                    return bool(text) and text.startswith(sign)
        return False


class _Speech:
    """What the model says before it begins a call."""

    def __init__(self, syntax: CallSyntax, tools: Sequence[Tool]) -> None:
        mark, self._tools = _MARK.findall(syntax.opener)[0], tools
        # With no tools on offer, JSON is only JSON.
        self._marks = [mark, *_BARE_CALLS] if tools else [mark] * (not mark.startswith("{"))
        self.text = ""
        self.began_call = False

    async def of(self, writing: ReplyBudget) -> AsyncGenerator[Output]:
        async with aclosing(writing.stretch(DecodeOptions(self._tools))) as outputs:
            async for output in outputs:
                if not isinstance(output, Token):
                    yield output
                    continue
                rest = writing.text[len(self.text) :]
                found = [rest.find(mark) for mark in self._marks if mark in rest]
                said = rest[: min(found, default=len(rest) - partial_mark(rest, self._marks))]
                self.text, self.began_call = self.text + said, bool(found)
                yield Token(said, output.cut_short)
                if found:
                    return
        if (rest := writing.text[len(self.text) :]) and not writing.cut_short:
            yield Token(rest)
