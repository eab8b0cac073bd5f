"""vLLM runs the language model, and we render its prompt and read its reply, as on torch."""

import copy
import dataclasses
import os
from collections.abc import AsyncGenerator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import transformers

from antiphon_engine.backends.common.hardware import history_in_cache
from antiphon_engine.backends.llm.sampler import sampling_params
from antiphon_engine.backends.llm.vllm.arguments import JOBS, adapters, engine_arguments
from antiphon_engine.backends.prompt.detokenizer import DetokenizerFactory
from antiphon_engine.backends.prompt.template import Prompter
from antiphon_engine.context import pictures_in
from antiphon_engine.interfaces import (
    UNCONSTRAINED,
    DecodeOptions,
    PromptMessage,
    PromptRead,
    Token,
)
from antiphon_engine.scheduling.pauses import resumed
from antiphon_engine.scheduling.scheduler import JobControl, Scheduler
from antiphon_protocol.process.options import ModelOptions

if TYPE_CHECKING:
    from antiphon_engine.backends.llm.vllm.engine import VllmPrompt


class VllmModel:
    """This model is its own `Chat`, since vLLM finds a conversation's cache by its prefix."""

    backend = "vllm"

    def __init__(
        self,
        options: ModelOptions,
        config: Any,
        prompter: Prompter,
        history_tokens: int,
        scheduler: Scheduler,
    ) -> None:
        os.environ["VLLM_NO_USAGE_STATS"] = "1"
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"  # this process has threads
        os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
        from antiphon_engine.backends.llm.vllm.engine import Engine

        self.prompter, self.scheduler, self.sees = prompter, scheduler, prompter.sees
        self._adapters, self._job = adapters(options.lora), "reply"
        self._generation = _generation(options.model, config)
        self._temperature = options.temperature
        folders = set(self._adapters.values())
        arguments = engine_arguments(options, config.model_type, folders, sees=self.sees)
        self.engine = Engine(arguments, folders)
        prompter.window = self.engine.window
        self.window: int | None = prompter.window
        self.cache_tokens = self.engine.cache_tokens
        most = options.history_tokens or min(history_tokens, prompter.window // 2)
        self.history_tokens = history_in_cache(options, most, self.cache_tokens)
        self.adapter_names = [name for name in self._adapters if name not in JOBS]
        vocabulary = config.get_text_config().vocab_size
        self.detokenizers = DetokenizerFactory(prompter, self._generation, vocabulary)
        self.call_syntax = self.detokenizers.call_syntax

    def on_trial(self) -> AbstractAsyncContextManager[None]:
        return self.engine.on_trial()

    def open(self) -> "VllmModel":
        return self

    def for_gate(self) -> "VllmModel":
        model = copy.copy(self)
        model._job = "gate"
        return model

    async def prefill(
        self,
        messages: Sequence[PromptMessage],
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> None:
        text = self.prompter.render_unfinished(messages, decode_options)
        prompt = await self._prompt(text, messages, control)
        lora = self._lora(control)
        async for _ in self.engine.generate(prompt, {"max_tokens": 1}, None, lora, control):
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
        params = sampling_params(decode_options.decoding, self._generation, self._temperature)
        sampling = dataclasses.asdict(params) | ends
        outputs = self.engine.generate(
            prompt, sampling, decode_options.grammar, self._lora(control), control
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
        logprobs = await self.engine.logprobs(
            prompt, choice.yes + choice.no, self._lora(control), control
        )
        logits = np.zeros(max(logprobs) + 1, np.float32)
        logits[list(logprobs)] = list(logprobs.values())
        return choice.chance(logits)

    def _lora(self, control: JobControl) -> Path | None:
        is_chosen = self._job == "reply" and control.adapter in self.adapter_names
        return self._adapters.get(control.adapter if is_chosen else self._job)

    async def _prompt(
        self, text: str, messages: Sequence[PromptMessage], control: JobControl
    ) -> "VllmPrompt":
        self.prompter.room_after(len(tokens := self.prompter.encode(text)))
        prompt = await self.engine.prompt(tokens, pictures_in(messages), control.cache_salt)
        self.prompter.room_after(prompt.tokens)
        return prompt


def _generation(name: str, config: Any) -> Any:
    try:
        return transformers.GenerationConfig.from_pretrained(name)
    except OSError:
        return transformers.GenerationConfig.from_model_config(config)
