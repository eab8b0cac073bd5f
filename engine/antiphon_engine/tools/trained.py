"""This tool caller suits a model whose own template offers it the tools."""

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
from antiphon_engine.tools import grammars
from antiphon_engine.tools.writing import BaseCaller, MadeCalls, ReplyBudget
from antiphon_engine.util import partial_mark, shared_prefix
from antiphon_protocol import limits
from antiphon_protocol.link import Tool, Toolbox

# A model may forget the mark before a call, or lay it out in its own way.
_BARE_CALLS = [
    f"{{{space}{key}"
    for space in ("", " ", "\n", "\n ", "\n  ", "\n    ")
    for key in ('"name"', '"type": "function"')
]
_MARK = re.compile(r"<[^>]*>|\[[^]]*]|\S+")


class TrainedCaller(BaseCaller):
    def __init__(self, chat: Chat, syntax: CallSyntax) -> None:
        super().__init__(chat)
        self._syntax = syntax

    def _fallback(self, reply: ReplyBudget, toolbox: Toolbox | None) -> AsyncGenerator[Output]:
        return _Speech(self._syntax, ()).of(reply)

    async def _with_tools(
        self,
        reply: ReplyBudget,
        messages: Sequence[PromptMessage],
        toolbox: Toolbox,
        made: MadeCalls,
    ) -> AsyncGenerator[Output]:
        syntax, tools, speech = self._syntax, toolbox.tools, _Speech(self._syntax, toolbox.tools)
        if not toolbox.required:
            async with aclosing(speech.of(reply)) as outputs:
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
                async with aclosing(reply.unspoken(decode_options)) as outputs:
                    async for output in outputs:
                        yield output
                        named = {k: v for k, v in named.items() if k.startswith(reply.text)}
                        if len(named) == 1:
                            break
            start, tool = next(iter(named.items()))
            async with aclosing(reply.arguments(tool, written + start, tail, tools)) as outputs:
                async for output in outputs:
                    yield output
            if reply.cut_short or not made.add(call := FunctionCall(tool.name, reply.text)):
                return
            yield call
            written += start + reply.text
            if not (
                toolbox.parallel and syntax.between and await self._goes_on(reply, written, tools)
            ):
                return
            written += syntax.between

    async def _goes_on(self, reply: ReplyBudget, written: str, tools: Sequence[Tool]) -> bool:
        between = self._syntax.between or ""
        shared = between[: shared_prefix(between, self._syntax.closer)]
        sign = "".join(between[len(shared) :].split()[:1])
        async with aclosing(reply.unspoken(DecodeOptions(tools, written + shared))) as outputs:
            async for _ in outputs:
                if (text := reply.text.strip()).startswith(sign) or not sign.startswith(text):
                    return bool(text) and text.startswith(sign)
        return False


class _Speech:
    """This passes on what the model says before it begins a call."""

    def __init__(self, syntax: CallSyntax, tools: Sequence[Tool]) -> None:
        mark, self._tools = _MARK.findall(syntax.opener)[0], tools
        # With no tools on offer, JSON is only JSON.
        self._marks = [mark, *_BARE_CALLS] if tools else [mark] * (not mark.startswith("{"))
        self.text = ""
        self.began_call = False

    async def of(self, reply: ReplyBudget) -> AsyncGenerator[Output]:
        async with aclosing(reply.generate(DecodeOptions(self._tools))) as outputs:
            async for output in outputs:
                if not isinstance(output, Token):
                    yield output
                    continue
                rest = reply.text[len(self.text) :]
                found = [rest.find(mark) for mark in self._marks if mark in rest]
                said = rest[: min(found, default=len(rest) - partial_mark(rest, self._marks))]
                self.text, self.began_call = self.text + said, bool(found)
                yield Token(said, output.cut_short)
                if found:
                    return
        if (rest := reply.text[len(self.text) :]) and not reply.cut_short:
            yield Token(rest)
