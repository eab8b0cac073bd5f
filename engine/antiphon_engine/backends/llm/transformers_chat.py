"""Any chat or vision-chat model can run through transformers' own `generate`, a token a step."""

import contextlib
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import torch
import transformers
from transformers.cache_utils import DynamicLayer

from antiphon_engine.backends.llm.local_chat import (
    LocalModel,
    MediaKey,
    Prompt,
    Render,
    Runner,
    Work,
)
from antiphon_engine.backends.llm.vision import TransformersVision
from antiphon_engine.backends.prompt.template import ChoiceTokens
from antiphon_engine.context import pictures_in
from antiphon_engine.interfaces import Picture, PromptMessage
from antiphon_engine.scheduling.lockstep import lockstep
from antiphon_engine.scheduling.oom import is_shortage
from antiphon_engine.scheduling.scheduler import Batched, JobControl, Steps


class TransformersModel(LocalModel):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.gate_batch = 1 if self.device == "cpu" else 8  # a CPU gains nothing by more
        # A vision model may keep state about its last prompt's positions outside the cache.
        self.keeps_cache = not self.sees and has_full_attention(self.network.config)
        self.vision = TransformersVision(self.network, self.processor)

    def runner(self) -> Runner:
        return GenerateRunner(self)

    def prompt(
        self, messages: Sequence[PromptMessage], render: Render, *, for_gate: bool = False
    ) -> Work[Prompt]:
        text = render(messages)
        if not (pictures := pictures_in(messages)):
            return Prompt(text, [*self.prompter.encode(text)])
        yield from self.vision.encode(pictures)
        return self.processed_prompt(text, self.vision.inputs([text], [pictures]))

    def processed_prompt(self, text: str, inputs: dict[str, Any]) -> Prompt:
        """Wrap the network's arguments. They are never cached, so all pictures may share a key."""
        tokens, mark = inputs["input_ids"][0].tolist(), self.vision.picture_token
        key = MediaKey()
        return Prompt(text, [key if each == mark else each for each in tokens], inputs=inputs)

    def token_inputs(self, tokens: list[int]) -> dict[str, Any]:
        ids = torch.tensor([tokens], device=self.network.device)
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}

    def score_uncached(
        self, messages: Sequence[PromptMessage], yes: Sequence[str], no: Sequence[str]
    ) -> Steps[float] | None:
        return self._score(messages, yes, no)

    def _score(
        self, messages: Sequence[PromptMessage], yes: Sequence[str], no: Sequence[str]
    ) -> Steps[float]:
        choice, pictures = self.prompter.choice_tokens(yes, no), pictures_in(messages)
        prompt = self.prompter.render(messages) + self.prompter.tokenizer.decode(choice.shared)
        yield from self.vision.encode(pictures)
        yield (yield Batched(self._score_batch, (prompt, pictures, choice), self.gate_batch))

    def _score_batch(self, batch: Sequence[tuple[str, list[Picture], ChoiceTokens]]) -> list[float]:
        prompts, pictures, choices = zip(*batch, strict=True)
        inputs = self.vision.inputs(prompts, pictures)
        self.prompter.room_after(inputs["input_ids"].shape[1])
        # The padding comes after each prompt, where a causal model does not see it.
        ends = inputs["attention_mask"].sum(dim=1) - 1
        kept = inputs["input_ids"].shape[1] - int(ends.min())
        logits = self.network(**inputs, use_cache=False, logits_to_keep=kept).logits[:, -kept:]
        rows = logits[range(len(batch)), ends - ends.min()].float().cpu().numpy()
        return [choice.chance(row) for choice, row in zip(choices, rows, strict=True)]


class GenerateRunner(Runner):
    """This runner gets logits from `generate`, which knows each model's inputs and cache."""

    def __init__(self, model: TransformersModel) -> None:
        self._model, self.keys = model, []
        self._kv_cache: Any = None
        self._logits: Generator[torch.Tensor] | None = None  # of the reply that is under way
        self._token = 0  # that was sampled from the latest of them
        self.tail = model.prefill_slice if model.keeps_cache else model.prompter.window

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # A cache that has grown until memory ran out must not go on holding it.
            if is_shortage(error):
                self._kv_cache, self.keys = None, []
            raise
        finally:
            if self._logits:
                self._logits.close()  # which ends the thread that `generate` is on
                self._logits = None

    def keep(self, count: int) -> None:
        del self.keys[count:]
        if self._model.keeps_cache:
            self._kv_cache = rolled_back(self._kv_cache, count, self._model.network.config)

    def extend(self, prompt: Prompt, stop: int, batch: int, control: JobControl) -> Work[None]:
        network, start = self._model.network, len(self.keys)
        ids = torch.tensor([prompt.tokens(start, stop)], device=network.device)
        network.base_model(input_ids=ids, cache=self._kv_cache, use_cache=True)
        self.keys += prompt.keys[start:stop]
        yield None

    def first_logits(self, prompt: Prompt, state: Any, max_tokens: int) -> torch.Tensor:
        model = self._model
        inputs = prompt.inputs or model.token_inputs(prompt.tokens())
        if model.keeps_cache:
            inputs["cache"] = self._kv_cache

        def call(report: Callable[[torch.Tensor], None]) -> None:
            def only_our_token(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
                """`generate` would draw from the random numbers that every session shares."""
                report(scores[0])
                only = torch.full_like(scores, -torch.inf)
                only[0, self._token] = 0
                return only

            model.network.generate(
                **inputs,
                max_new_tokens=max_tokens,
                use_cache=True,
                num_beams=1,
                do_sample=False,
                repetition_penalty=1.0,
                logits_processor=[only_our_token],
            )

        self._logits = lockstep(call)
        logits = next(self._logits)
        if model.keeps_cache:
            self.keys = list(prompt.keys)
        return logits

    def decode(self, token: int) -> Work[torch.Tensor | None]:
        yield None
        assert self._logits
        self._token = token
        logits = next(self._logits, None)
        if logits is not None and self._model.keeps_cache:
            self.keys.append(token)
        return logits


def has_full_attention(config: Any) -> bool:
    """Say whether the cache can be rolled back, which sliding and recurrent layers cannot."""
    layers = transformers.DynamicCache(config=config).layers
    return all(type(each) is DynamicLayer for each in layers)


def rolled_back(kv_cache: Any, kept: int, config: Any) -> Any:
    """Return the cache with only its first `kept` positions, or a new one if that is none."""
    if not kept:
        return transformers.DynamicCache(config=config)
    # Layer by layer, since a pass that raised may have left them unequal.
    for layer in kv_cache.layers:
        if excess := layer.get_seq_length() - kept:
            layer.crop(-excess)
    return kv_cache
