"""A language model on vLLM. The prompt and the reading of the reply are ours, as on torch."""

import dataclasses
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from antiphon_engine.backends.prompt.detokenizer import Writers
from antiphon_engine.backends.prompt.template import Prompter, pictures_in
from antiphon_engine.interfaces import UNSTEERED, CallSyntax, Message, PromptRead, Steering, Token
from antiphon_engine.scheduling.job_control import Ticket
from antiphon_engine.scheduling.pauses import resumed
from antiphon_engine.scheduling.scheduler import Scheduler

if TYPE_CHECKING:
    from antiphon_engine.backends.llm.vllm.engine import Engine, Prompt


@dataclass
class VllmModel:
    """vLLM finds a conversation's cache by its prefix, so this is its own `Chat`."""

    engine: "Engine"
    scheduler: Scheduler
    prompter: Prompter
    writers: Writers
    adapters: dict[str, Path]  # by job
    history_tokens: int
    window: int | None
    sees: bool
    call_syntax: CallSyntax | None
    job: str = "reply"

    def open(self) -> "VllmModel":
        return self

    def for_gate(self) -> "VllmModel":
        return dataclasses.replace(self, job="gate")

    async def prefill(
        self, messages: Sequence[Message], ticket: Ticket, steering: Steering = UNSTEERED
    ) -> None:
        text = self.prompter.render_unfinished(messages, steering)
        prompt = await self._prompt(text, messages, ticket)
        async for _ in self.engine.generate(prompt, {"max_tokens": 1}, None, self._lora, ticket):
            pass

    async def generate(
        self,
        messages: Sequence[Message],
        max_tokens: int,
        ticket: Ticket,
        steering: Steering = UNSTEERED,
    ) -> AsyncGenerator[PromptRead | Token]:
        text = self.prompter.render(messages, steering)
        prompt = await self._prompt(text, messages, ticket)
        most = min(max_tokens, self.prompter.room_after(prompt.tokens))
        writer = self.writers.open(text, most, steering)
        ends = {"max_tokens": most, "stop_token_ids": sorted(self.writers.stops)}
        sampling = dataclasses.asdict(writer.settings) | ends
        outputs = self.engine.generate(prompt, sampling, steering.grammar, self._lora, ticket)
        async with aclosing(outputs):
            async for output in outputs:
                yield writer.write(output) if isinstance(output, int) else output
                if writer.finished:
                    return
                await resumed(ticket, self.scheduler)

    async def weigh(
        self, messages: Sequence[Message], yes: Sequence[str], no: Sequence[str], ticket: Ticket
    ) -> float:
        fork = self.prompter.fork(yes, no)
        text = self.prompter.render(messages) + self.prompter.tokenizer.decode(fork.shared)
        prompt = await self._prompt(text, messages, ticket)
        scores = await self.engine.scores(prompt, fork.yes + fork.no, self._lora, ticket)
        logits = np.zeros(max(scores) + 1, np.float32)
        logits[list(scores)] = list(scores.values())
        return fork.chance(logits)

    @property
    def _lora(self) -> Path | None:
        return self.adapters.get(self.job)

    async def _prompt(self, text: str, messages: Sequence[Message], ticket: Ticket) -> "Prompt":
        self.prompter.room_after(len(tokens := self.prompter.encode(text)))
        prompt = await self.engine.prompt(tokens, pictures_in(messages), ticket.cache_salt)
        self.prompter.room_after(prompt.tokens)
        return prompt
