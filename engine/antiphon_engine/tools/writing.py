"""The tool callers share this base, and write each reply in parts under one token limit."""

import json
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace

import msgspec

from antiphon_engine.context import uses_in, with_note
from antiphon_engine.interfaces import (
    UNCONSTRAINED,
    Chat,
    DecodeOptions,
    FunctionCall,
    GrammarError,
    Note,
    Output,
    Picture,
    PromptMessage,
    PromptRead,
    Token,
)
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.tools import grammars
from antiphon_engine.tools.grounding import ArgumentCheck, Evidence
from antiphon_protocol.decoding import MODELS_OWN, Decoding
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.link import Tool, Toolbox, ToolUse

_PENDING = "This is still running. Its result will come later."


class ReplyBudget:
    """A reply budget generates the parts of one reply, and counts all their tokens."""

    def __init__(
        self,
        chat: Chat,
        messages: Sequence[PromptMessage],
        max_tokens: int,
        control: JobControl,
        decoding: Decoding = MODELS_OWN,
    ) -> None:
        self._chat, self.messages, self.control, self.decoding = chat, messages, control, decoding
        self.left = max_tokens
        self._prompted = False
        self.cut_short = False
        self.text = ""  # of the latest part
        self.tokens: list[Token] = []  # and its tokens
        self._unspoken: list[PromptRead | Token] = []

    async def generate(self, decode_options: DecodeOptions) -> AsyncGenerator[PromptRead | Token]:
        self.text, self.tokens = "", []
        decode_options = replace(decode_options, decoding=self.decoding)
        try:
            if self.left > 0:
                outputs = self._chat.generate(
                    self.messages, self.left, self.control, decode_options
                )
                async with aclosing(outputs):
                    async for output in outputs:
                        if isinstance(output, Token):
                            self.left, self.cut_short = self.left - 1, output.cut_short
                            self.text += output.text
                            self.tokens.append(output)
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

    async def unspoken(
        self, decode_options: DecodeOptions, until: Callable[[], object] = lambda: False
    ) -> None:
        """Generate a part that the user does not hear. `take_unspoken` gives what it cost."""
        async with aclosing(self.generate(decode_options)) as outputs:
            async for output in outputs:
                is_token = isinstance(output, Token)
                self._unspoken.append(Token("", self.cut_short) if is_token else output)
                if is_token and until():
                    return

    def take_unspoken(self) -> list[PromptRead | Token]:
        outputs, self._unspoken = self._unspoken, []
        return outputs

    def advise(self, note: Note) -> None:
        """Show a note to the model, for the rest of this reply only."""
        self.messages = with_note(self.messages, note)

    async def json(self, schema: str) -> AsyncGenerator[PromptRead | Token]:
        try:
            decode_options = DecodeOptions(grammar=grammars.arguments(schema, "", ""))
            async with aclosing(self.generate(decode_options)) as outputs:
                async for output in outputs:
                    yield output
        except (GrammarError, TypeError) as error:
            message = f"response_format: The schema cannot be followed: {error}"
            raise RequestError(ErrorCode.INVALID_VALUE, message) from None

    async def arguments(
        self,
        tool: Tool,
        opening: str,
        tail: str,
        offered: Sequence[Tool] = (),
        check: ArgumentCheck | None = None,
        *,
        may_be_null: bool = False,
    ) -> str | None:
        """Write arguments into `text`. It stops at, and names, one that nobody has given."""

        def missing() -> str | None:
            return check.missing(self.tokens) if check else None

        kept = opening.rstrip(" ")
        try:
            lead = opening[len(kept) :]
            grammar = grammars.arguments(tool.parameters, lead, tail, may_be_null=may_be_null)
            await self.unspoken(DecodeOptions(offered, kept, grammar), until=missing)
        except (GrammarError, TypeError) as error:
            message = f"The parameters of the tool {tool.name!r} cannot be followed: {error}"
            raise RequestError(ErrorCode.INVALID_TOOL_SCHEMA, message) from None
        self.text = self.text.removesuffix(tail).strip()
        return None if self.cut_short else missing()


class MadeCalls:
    """These are the calls that a reply must not repeat, however they are written."""

    def __init__(self, uses: Iterable[ToolUse] = ()) -> None:
        self._keys = set(map(_call_key, uses))

    @classmethod
    def lately(cls, messages: Sequence[PromptMessage]) -> "MadeCalls":
        """Return the calls that are still running, or were answered since the user spoke."""
        running = (use for use in uses_in(messages) if use.output is None)
        return cls([*running, *uses_in(messages[-1:])])

    def add(self, call: FunctionCall) -> bool:
        """Record a call, and say whether it is new."""
        is_new = (key := _call_key(call)) not in self._keys
        self._keys.add(key)
        return is_new


class BaseCaller(ABC):
    """A tool caller tries a reply with the tools, and falls back if that gives nothing."""

    def __init__(self, chat: Chat) -> None:
        self.chat = chat

    async def prefill(
        self, messages: Sequence[PromptMessage], toolbox: Toolbox | None, control: JobControl
    ) -> None:
        decode_options = DecodeOptions(toolbox.tools if toolbox else ())
        await self.chat.prefill(self.context(messages, toolbox), control, decode_options)

    async def generate(
        self,
        messages: Sequence[PromptMessage],
        toolbox: Toolbox | None,
        max_tokens: int,
        control: JobControl,
        decoding: Decoding = MODELS_OWN,
    ) -> AsyncGenerator[Output]:
        context = self.context(messages, toolbox)
        reply = ReplyBudget(self.chat, context, max_tokens, control, decoding)
        answered = False
        # A response's own instructions, after a tool's output, are no new turn of the user's.
        if all(type(part) is Note for part in messages[-1].parts) and uses_in(messages[-2:-1]):
            messages = messages[:-1]
        if toolbox:
            made = MadeCalls() if toolbox.required else MadeCalls.lately(messages)
            async with aclosing(self._with_tools(reply, messages, toolbox, made)) as outputs:
                async for output in outputs:
                    said = isinstance(output, Token) and bool(output.text.strip())
                    answered = answered or said or isinstance(output, FunctionCall)
                    yield output
        if not answered and not reply.cut_short:
            async with aclosing(self._fallback(reply, toolbox)) as outputs:
                async for output in outputs:
                    yield output

    def context(
        self, messages: Sequence[PromptMessage], toolbox: Toolbox | None
    ) -> list[PromptMessage]:
        """Return what the model is shown. Templates want an output after every call."""
        return [PromptMessage(each.role, list(map(_with_output, each.parts))) for each in messages]

    @abstractmethod
    def _with_tools(
        self,
        reply: ReplyBudget,
        messages: Sequence[PromptMessage],
        toolbox: Toolbox,
        made: MadeCalls,
    ) -> AsyncGenerator[Output]: ...

    def _fallback(self, reply: ReplyBudget, toolbox: Toolbox | None) -> AsyncGenerator[Output]:
        return reply.generate(UNCONSTRAINED)


def earlier_use(call: FunctionCall, messages: Sequence[PromptMessage]) -> ToolUse | None:
    """Return the last time that the same call was made."""
    return next((u for u in reversed(uses_in(messages)) if _call_key(u) == _call_key(call)), None)


def check_for(
    tool: Tool, messages: Sequence[PromptMessage], toolbox: Toolbox
) -> ArgumentCheck | None:
    """Return a check of a call's arguments, unless the client demands a call whatever they are."""
    return None if toolbox.required else ArgumentCheck(tool, Evidence(messages))


def call_of(tool: Tool, reply: ReplyBudget, check: ArgumentCheck | None) -> FunctionCall:
    """Return the call whose arguments the reply has just written."""
    given = json.dumps(check.given(reply.tokens), ensure_ascii=False) if check else reply.text
    return FunctionCall(tool.name, given)


def _call_key(call: FunctionCall | ToolUse) -> tuple[str, str]:
    try:
        return call.name, json.dumps(json.loads(call.arguments), sort_keys=True).lower()
    except (ValueError, RecursionError):
        return call.name, call.arguments


def _with_output(part: str | Picture | ToolUse) -> str | Picture | ToolUse:
    if isinstance(part, ToolUse) and part.output is None:
        return msgspec.structs.replace(part, output=_PENDING)
    return part
