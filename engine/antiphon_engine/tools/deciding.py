"""This tool caller suits a model that was trained to call tools on single requests.

In a dialogue such a model forgets to call, and says that it has. So it decides in a prompt of its
own, where the dialogue is one request, and speaks in another, where results are notes in words.
"""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass

from antiphon_engine.context import latest_words, uses_in, with_instruction
from antiphon_engine.interfaces import (
    CallSyntax,
    Chat,
    DecodeOptions,
    FunctionCall,
    LanguageModel,
    Note,
    Output,
    PromptMessage,
    PromptRead,
    Token,
)
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.tools import prose
from antiphon_engine.tools.calls import CallWriter
from antiphon_engine.tools.consent import Consent
from antiphon_engine.tools.grounding import ArgumentCheck, Evidence, Words, leaves, with_digits
from antiphon_engine.tools.writing import BaseCaller, MadeCalls, ReplyBudget, call_of, earlier_use
from antiphon_protocol import limits
from antiphon_protocol.decoding import GREEDY
from antiphon_protocol.link import Tool, Toolbox, ToolUse

_TASK = (
    "You will be shown a conversation. Call the tool that is needed next. "
    "Write null for any argument that has not been given."
)
_TALK = (
    "Answer the user yourself. Use this for general knowledge, facts, advice, small talk, thanks "
    "or a refusal, and whenever no other tool gives what is asked for."
)
# A user who gives the last missing detail does not sound as if they want a tool, so a choice this
# unlikely is still tried. It stands only if it completes what earlier turns began.
_LEAST_CHANCE = 0.02
_REPEAT_CHANCE = 0.95  # of a tool, for it to be called just as it was in an earlier turn
_LOOKUP_CHANCE = 0.35  # for a lookup to be made, though another choice is likelier
_OVERRULING_CHANCE = 0.15  # for a call to go before a likelier one of which nothing has been given
_MOST_CHOICES = 3
_WHOLE = DecodeOptions(is_whole=True)


class DecidingCaller(BaseCaller):
    def __init__(self, chat: Chat, model: LanguageModel, syntax: CallSyntax) -> None:
        super().__init__(chat)
        self._decider, self._syntax, self._consent = model.open(), syntax, Consent(model)

    async def prefill(
        self, messages: Sequence[PromptMessage], toolbox: Toolbox | None, control: JobControl
    ) -> None:
        await self.chat.prefill(self.context(messages, toolbox), control)
        if toolbox:
            await self._decider.prefill(_request(messages), control, DecodeOptions(_offer(toolbox)))
            await self._consent.prepare(messages, toolbox.tools, control)

    def context(
        self, messages: Sequence[PromptMessage], toolbox: Toolbox | None
    ) -> list[PromptMessage]:
        told = prose.as_prose(messages, prose.results)
        return with_instruction(told, prose.abilities(toolbox.tools)) if toolbox else told

    @asynccontextmanager
    async def _reading(self, reply: ReplyBudget) -> AsyncIterator[None]:
        """Read the prompt of a reply with no call, in the same pass as the decision's."""

        async def read() -> None:
            with suppress(Exception):  # it is met again, and reported, if the reply is made
                await self.chat.prefill(reply.messages, reply.control, _WHOLE)

        reading = asyncio.create_task(read())
        try:
            yield
        finally:
            reading.cancel()
            await asyncio.wait([reading])  # so that the reply has the cache to itself

    async def _with_tools(
        self,
        reply: ReplyBudget,
        messages: Sequence[PromptMessage],
        toolbox: Toolbox,
        made: MadeCalls,
    ) -> AsyncGenerator[Output]:
        # Chance has no place in a decision, and what is tried and dropped is not part of the reply.
        draft = ReplyBudget(
            self._decider, _request(messages), limits.OUTPUT_TOKENS, reply.control, GREEDY
        )
        writer = CallWriter(draft, self._syntax, _offer(toolbox))
        decision = _Decision(draft, writer, messages, toolbox, made, self._consent)
        # In spare time no pass is shared, so a call would wait for a prompt that it never uses.
        is_plain = not (
            toolbox.required or uses_in(messages[-1:]) or reply.control.takes_spare_time
        )
        reading = self._reading(reply) if is_plain else nullcontext()
        async with reading, aclosing(decision.calls()) as calls:
            async for call in calls:
                spent = min(len(draft.tokens), reply.left)
                reply.left, reply.cut_short = reply.left - spent, spent < len(draft.tokens)
                for output in draft.take_unspoken():
                    if isinstance(output, PromptRead):
                        yield output
                for _ in range(max(spent, 1)):
                    yield Token("", reply.cut_short)
                if reply.cut_short:
                    return
                yield call
        if draft.cut_short:
            reply.cut_short = True
            yield Token("", cut_short=True)
        elif uses_in(messages[-1:]):
            reply.advise(prose.TELL_RESULTS)
        elif decision.advice:
            reply.advise(decision.advice)


@dataclass
class _Decision:
    """A decision is one response's choice of calls, or else of what to ask the user."""

    draft: ReplyBudget
    writer: CallWriter
    messages: Sequence[PromptMessage]
    toolbox: Toolbox
    made: MadeCalls
    consent: Consent
    advice: Note | None = None
    _is_settled: bool = False  # no less likely tool may take the place of the advice

    async def calls(self) -> AsyncGenerator[FunctionCall]:
        for count in range(limits.CALLS_IN_A_RESPONSE):
            found = await (self._demanded() if self.toolbox.required else self._wanted(count))
            if found is None or self.draft.cut_short or not self.made.add(found[1]):
                return
            yield found[1]
            if not (self.toolbox.parallel and await self.writer.goes_on(found[0])):
                return

    async def _demanded(self) -> tuple[Tool, FunctionCall]:
        tool, _ = await self.writer.choose(self.toolbox.tools)
        await self.writer.arguments(tool, None)
        return tool, FunctionCall(tool.name, self.draft.text)

    async def _wanted(self, count: int) -> tuple[Tool, FunctionCall] | None:
        """Try the likeliest tools in turn, until one is rightly called or the user is asked."""
        *_, talk = offered = _offer(self.toolbox)
        follows_output = self.messages[-1].role != "user"
        is_follow_up = any(each.role == "assistant" for each in self.messages)
        async with aclosing(self._choices(offered)) as choices:
            async for rank, tool, chance in choices:
                if tool is talk:
                    if (
                        count
                        or follows_output
                        or (not is_follow_up and chance > 1 - _LOOKUP_CHANCE)
                    ):
                        break
                    continue
                if follows_output and _was_called(tool, self.messages[-1:]):
                    break
                if self.advice and chance < _OVERRULING_CHANCE:
                    break
                is_doubtful = bool(rank) and not await self._is_worth_a_look(tool, chance)
                if is_doubtful and not (is_follow_up and self._may_complete(tool)):
                    continue
                if not is_doubtful and (lookup := await self._prerequisite(tool)):
                    return lookup
                if call := await self._attempt(
                    tool, chance, is_first=not rank, is_doubtful=is_doubtful
                ):
                    return tool, call
                if self._is_settled:
                    break
        return None

    async def _choices(self, offered: Sequence[Tool]) -> AsyncGenerator[tuple[int, Tool, float]]:
        """Yield the tools that are at all likely, each with its rank and its chance."""
        among, left = list(offered), 1.0
        for rank in range(min(_MOST_CHOICES, len(among))):
            tool, share = await self.writer.choose(among)
            chance, left = left * share, left * (1 - share)
            among.remove(tool)
            if chance < _LEAST_CHANCE or self.draft.cut_short:
                return
            yield rank, tool, chance
            if left < _LEAST_CHANCE:
                return

    async def _prerequisite(self, tool: Tool) -> tuple[Tool, FunctionCall] | None:
        """Return a lookup not yet made, which this tool's parameters name as their source."""
        for other in self.toolbox.tools:
            is_named = other is not tool and _names(tool, other)
            if (
                is_named
                and not _was_called(other, self.messages)
                and await self.consent.only_looks_up(other, self.draft.control)
                and (call := await self._attempt(other, 1.0, is_first=False, is_doubtful=False))
            ):
                return other, call
        return None

    async def _is_worth_a_look(self, tool: Tool, chance: float) -> bool:
        """A needless lookup costs a moment, and one that is not made costs the answer."""
        return chance >= _LOOKUP_CHANCE and await self.consent.only_looks_up(
            tool, self.draft.control
        )

    async def _attempt(
        self, tool: Tool, chance: float, *, is_first: bool, is_doubtful: bool
    ) -> FunctionCall | None:
        draft, messages = self.draft, self.messages
        check = ArgumentCheck(tool, evidence := Evidence(messages))
        if missing := await self.writer.arguments(tool, check, may_be_null=True):
            if is_first:
                self.advice = prose.ask_for(missing)
                self._is_settled = any(evidence.told.quote(e.value) for e in leaves(draft.tokens))
            return None
        if draft.cut_short:
            return None
        call, values = call_of(tool, draft, check), [leaf.value for leaf in leaves(draft.tokens)]
        if await self._repeats(call, chance):
            return None
        if is_doubtful and len(set(map(Evidence(messages[:-1]).told.quote, values))) < 2:
            return None
        needs_yes = await self.consent.is_needed(messages, tool, draft.control)
        if needs_yes and not await self._is_confirmed(call, values, evidence):
            self.advice, self._is_settled = prose.ask_to_confirm(call), True
            return None
        return call

    async def _repeats(self, call: FunctionCall, chance: float) -> bool:
        """Say whether this has been done already, and is not clearly wanted again."""
        if (earlier := earlier_use(call, self.messages)) is None:
            return False
        if chance < _REPEAT_CHANCE:
            return True
        consent, control = self.consent, self.draft.control
        is_yes = await consent.is_given(latest_words(self.messages), control)
        return is_yes and not await consent.has_failed(earlier.output or "", control)

    async def _is_confirmed(
        self, call: FunctionCall, values: Sequence[object], evidence: Evidence
    ) -> bool:
        """Say whether the user has said yes, to a question that named something of this call."""
        replies = [each for each in self.messages[:-1] if each.role == "assistant"]
        said = list(filter(evidence.told.quote, values))
        asked = Words(replies[-1].parts if replies else ())
        was_asked = not said or any(map(asked.quote, said)) or earlier_use(call, self.messages)
        words = latest_words(self.messages)
        return bool(was_asked) and await self.consent.is_given(words, self.draft.control)

    def _may_complete(self, tool: Tool) -> bool:
        needs_several = len(json.loads(tool.parameters).get("required") or ()) > 1
        return needs_several and not _was_called(tool, self.messages)


def _names(tool: Tool, other: Tool) -> bool:
    schema = json.loads(tool.parameters)
    required = [(schema.get("properties") or {}).get(key) for key in schema.get("required") or ()]
    described = " ".join(
        str(each.get("description", "")) for each in required if isinstance(each, dict)
    )
    return other.name in re.findall(r"[\w-]+", described)


def _was_called(tool: Tool, messages: Sequence[PromptMessage]) -> bool:
    return any(use.name == tool.name for use in uses_in(messages))


def _offer(toolbox: Toolbox) -> list[Tool]:
    """Return the tools, and last of all one that stands for using none."""
    name = "answer_directly"
    while any(tool.name == name for tool in toolbox.tools):
        name += "_only"
    return [*toolbox.tools, Tool(name, _TALK, '{"type": "object", "properties": {}}')]


def _request(messages: Sequence[PromptMessage]) -> list[PromptMessage]:
    """Return the instructions, and the dialogue as one message that grows only at its end."""
    system, *dialogue = with_instruction(messages, _TASK)
    lines = []
    for message in dialogue:
        for part in message.parts:
            if isinstance(part, ToolUse):
                result = "still running" if part.output is None else part.output
                lines.append(f"Assistant called {part.name}({part.arguments}) -> {result}")
            elif isinstance(part, str) and part:
                said = f"{message.role.title()}: {with_digits(part)}"
                lines.append(part if isinstance(part, Note) else said)
    # A line break in someone's words must not pass for another speaker.
    return [system, PromptMessage("user", [" ".join(line.split()) for line in lines])]
