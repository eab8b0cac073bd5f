"""Writes calls in a model's own syntax: a name, then arguments, then perhaps another call."""

import math
from collections.abc import Sequence

from antiphon_engine.interfaces import CallSyntax, DecodeOptions
from antiphon_engine.tools import grammars
from antiphon_engine.tools.grounding import ArgumentCheck
from antiphon_engine.tools.writing import ReplyBudget
from antiphon_engine.util import shared_prefix
from antiphon_protocol.link import Tool


class CallWriter:
    def __init__(
        self, reply: ReplyBudget, syntax: CallSyntax, offered: Sequence[Tool], spoken: str = ""
    ) -> None:
        self._reply, self._syntax, self._offered = reply, syntax, offered
        self._written = spoken + syntax.opener  # up to the next name
        ending = syntax.closer[: shared_prefix(syntax.closer, syntax.between or syntax.closer)]
        self._tail = ending[: len(ending) - len(ending.lstrip("}])\n"))]

    async def choose(self, among: Sequence[Tool]) -> tuple[Tool, float]:
        """Return the tool whose name the model writes, and the chance of it among these."""
        reply, named = self._reply, {tool.name + self._syntax.middle: tool for tool in among}

        def fitting() -> list[Tool]:
            return [tool for start, tool in named.items() if start.startswith(reply.text)]

        if len(among) == 1:
            return among[0], 1.0
        options = DecodeOptions(self._offered, self._written, grammars.one_of(named))
        await reply.unspoken(options, until=lambda: len(fitting()) == 1)
        return (fitting() or among)[0], math.prod(token.chance for token in reply.tokens)

    async def arguments(
        self, tool: Tool, check: ArgumentCheck | None, *, may_be_null: bool = False
    ) -> str | None:
        """Write a tool's arguments. Returns the first that the check finds missing, if any."""
        opening = self._written + tool.name + self._syntax.middle
        return await self._reply.arguments(
            tool, opening, self._tail, self._offered, check, may_be_null=may_be_null
        )

    async def goes_on(self, tool: Tool) -> bool:
        """Say whether the model begins another call, after the one that it has just written."""
        reply, syntax = self._reply, self._syntax
        if not (between := syntax.between):
            return False
        written = self._written + tool.name + syntax.middle + reply.text
        shared = between[: shared_prefix(between, syntax.closer)]
        sign = "".join(between[len(shared) :].split()[:1])

        def is_decided() -> bool:
            return (text := reply.text.strip()).startswith(sign) or not sign.startswith(text)

        await reply.unspoken(DecodeOptions(self._offered, written + shared), until=is_decided)
        self._written = written + between
        return bool(text := reply.text.strip()) and text.startswith(sign)
