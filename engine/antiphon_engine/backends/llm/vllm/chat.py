"""A language model on vLLM. The prompt and the reading of the reply are ours, as on torch."""

import dataclasses
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from antiphon_engine.backends.llm.sampler import sampling_params
from antiphon_engine.backends.prompt.detokenizer import DetokenizerFactory
from antiphon_engine.backends.prompt.template import Prompter, pictures_in
from antiphon_engine.interfaces import (
    UNCONSTRAINED,
    CallSyntax,
    DecodeOptions,
    PromptMessage,
    PromptRead,
    Token,
)
from antiphon_engine.scheduling.job_control import JobControl
from antiphon_engine.scheduling.pauses import resumed
from antiphon_engine.scheduling.scheduler import Scheduler

if TYPE_CHECKING:
    from antiphon_engine.backends.llm.vllm.engine import Engine, VllmPrompt


@dataclass
class VllmModel:
    """vLLM finds a conversation's cache by its prefix, so this is its own `Chat`."""

    engine: "Engine"
    scheduler: Scheduler
    prompter: Prompter
    detokenizers: DetokenizerFactory
    generation: Any  # its `GenerationConfig`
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
        self,
        messages: Sequence[PromptMessage],
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> None:
        text = self.prompter.render_unfinished(messages, decode_options)
        prompt = await self._prompt(text, messages, control)
        async for _ in self.engine.generate(prompt, {"max_tokens": 1}, None, self._lora, control):
            pass

    async def generate(
        self,
        messages: Sequence[PromptMessage],
        max_tokens: int,
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> AsyncGenerator[PromptRead | Token]:
        text = self.prompter.render(messages, decode_options)
        prompt = await self._prompt(text, messages, control)
        most = min(max_tokens, self.prompter.room_after(prompt.tokens))
        detokenizer = self.detokenizers.open(text, most, decode_options)
        ends = {"max_tokens": most, "stop_token_ids": sorted(self.detokenizers.stops)}
        params = sampling_params(decode_options.decoding, self.generation)
        sampling = dataclasses.asdict(params) | ends
        outputs = self.engine.generate(
            prompt, sampling, decode_options.grammar, self._lora, control
        )
        async with aclosing(outputs):
            async for output in outputs:
                yield detokenizer.add(output) if isinstance(output, int) else output
                if detokenizer.finished:
                    return
                await resumed(control, self.scheduler)

    async def score_choice(
        self,
        messages: Sequence[PromptMessage],
        yes: Sequence[str],
        no: Sequence[str],
        control: JobControl,
    ) -> float:
        choice = self.prompter.choice_tokens(yes, no)
        text = self.prompter.render(messages) + self.prompter.tokenizer.decode(choice.shared)
        prompt = await self._prompt(text, messages, control)
        logprobs = await self.engine.logprobs(prompt, choice.yes + choice.no, self._lora, control)
        logits = np.zeros(max(logprobs) + 1, np.float32)
        logits[list(logprobs)] = list(logprobs.values())
        return choice.chance(logits)

    @property
    def _lora(self) -> Path | None:
        return self.adapters.get(self.job)

    async def _prompt(
        self, text: str, messages: Sequence[PromptMessage], control: JobControl
    ) -> "VllmPrompt":
        self.prompter.room_after(len(tokens := self.prompter.encode(text)))
        prompt = await self.engine.prompt(tokens, pictures_in(messages), control.cache_salt)
        self.prompter.room_after(prompt.tokens)
        return prompt
