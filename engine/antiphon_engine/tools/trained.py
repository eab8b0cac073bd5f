"""This tool caller suits a model whose own template offers it the tools."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from antiphon_engine.interfaces import (
    CallSyntax,
    Chat,
    DecodeOptions,
    Output,
    PromptMessage,
    Token,
)
from antiphon_engine.tools import prose
from antiphon_engine.tools.calls import CallWriter
from antiphon_engine.tools.writing import BaseCaller, MadeCalls, ReplyBudget, call_of, check_for
from antiphon_engine.util import partial_mark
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
        writer = CallWriter(reply, syntax, tools, speech.text)
        for count in range(limits.CALLS_IN_A_RESPONSE):
            tool, _ = await writer.choose(tools)
            missing = await writer.arguments(tool, check := check_for(tool, messages, toolbox))
            for output in reply.take_unspoken():
                yield output
            if missing and not count:
                reply.advise(prose.ask_for(missing))
                yield Token(" " if speech.text.strip() else "")
                async with aclosing(self._fallback(reply, toolbox)) as outputs:
                    async for output in outputs:
                        yield output
            if missing or reply.cut_short or not made.add(call := call_of(tool, reply, check)):
                return
            yield call
            goes_on = toolbox.parallel and await writer.goes_on(tool)
            for output in reply.take_unspoken():
                yield output
            if not goes_on:
                return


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
