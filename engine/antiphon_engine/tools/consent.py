"""Asks the model whether a call must wait for the user's yes, and whether they have said it.

A small model that writes a call pays no heed to such a rule, but it can answer a question on it.
"""

from collections.abc import Sequence

from antiphon_engine.interfaces import NO, YES, LanguageModel, PromptMessage
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_protocol.link import Tool

_RULE = "Do your instructions tell you to ask for my confirmation before you act? Answer yes or no."
_NO_RULE = (
    "Do your instructions tell you to act straight away, without asking for my confirmation? "
    "Answer yes or no."
)
_LOOKUP = (
    "Does this function only look up information, without booking, sending or changing anything? "
    "Answer yes or no."
)
_AGREEMENT = 'Is this reply only an agreement, such as "yes" or "go ahead"? Answer yes or no.'
_FAILURE = "Does this result of a function report an error or a failure? Answer yes or no."
_OUTPUT_CHARS = 300
_FEW_TOOLS = 6
# Each lies between the chances that were measured for a true yes and a true no.
_RULE_CHANCE, _LOOKUP_CHANCE, _AGREEMENT_CHANCE = 0.55, 0.8, 0.45
_RULE_MARGIN = 0.3
_LONGEST_AGREEMENT_CHARS = 200


class Consent:
    def __init__(self, model: LanguageModel) -> None:
        self._model = model
        self._instructions: PromptMessage | None = None
        self._has_rule = False
        self._lookups: dict[Tool, bool] = {}

    async def prepare(
        self, messages: Sequence[PromptMessage], tools: Sequence[Tool], control: JobControl
    ) -> None:
        self._lookups = {tool: self._lookups[tool] for tool in tools if tool in self._lookups}
        for tool in tools:
            await self.is_needed(messages, tool, control)
        # With many tools, asking would hold up the reading of the user's words.
        for tool in tools if len(tools) <= _FEW_TOOLS else ():
            await self.only_looks_up(tool, control)

    async def is_needed(
        self, messages: Sequence[PromptMessage], tool: Tool, control: JobControl
    ) -> bool:
        if (instructions := messages[0]).role != "system":
            return False
        if instructions != self._instructions:
            self._has_rule = await self._demands_a_yes(instructions, control)
            self._instructions = instructions
        return self._has_rule and not await self.only_looks_up(tool, control)

    async def _demands_a_yes(self, instructions: PromptMessage, control: JobControl) -> bool:
        """Any mention of confirming sways one question, so the opposite is asked too."""
        if (chance := await self._ask(_RULE, control, instructions)) < _RULE_CHANCE:
            return False
        return chance - await self._ask(_NO_RULE, control, instructions) >= _RULE_MARGIN

    async def only_looks_up(self, tool: Tool, control: JobControl) -> bool:
        if tool not in self._lookups:
            chance = await self._ask(f"{_LOOKUP}\n\n{tool.name}: {tool.description}", control)
            self._lookups[tool] = chance >= _LOOKUP_CHANCE
        return self._lookups[tool]

    async def is_given(self, words: str, control: JobControl) -> bool:
        if not 0 < len(words) <= _LONGEST_AGREEMENT_CHARS:
            return False
        return await self._ask(f"{_AGREEMENT}\n\nReply: {words}", control) >= _AGREEMENT_CHANCE

    async def has_failed(self, output: str, control: JobControl) -> bool:
        """Say whether a call failed, so that a yes to it is no second booking."""
        return await self._ask(f"{_FAILURE}\n\nResult: {output[:_OUTPUT_CHARS]}", control) >= 0.5

    async def _ask(self, question: str, control: JobControl, *before: PromptMessage) -> float:
        asked = [*before, PromptMessage("user", [question])]
        return await self._model.open().score_choice(asked, YES, NO, control)
