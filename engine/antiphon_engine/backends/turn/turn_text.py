"""Judges the end of a turn by its words: a small language model's chance of ending the line."""

from typing import Any

import numpy as np

from antiphon_engine.backends.llm.int8.llama import Int8Llama, KvCache
from antiphon_engine.scheduling.scheduler import JobControl, Scheduler, Steps
from antiphon_engine.util import Floats, shared_prefix

_MOST_WORDS, _MOST_TOKENS = 24, 96  # of each speaker
_OPENING_QUESTION = "How can I help?"
# A recogniser puts a stop after most things, so the model is left to choose its own.
_PUNCTUATION = ".?!,;:…—–- "


class TurnText:
    def __init__(self, network: Int8Llama, tokenizer: Any, scheduler: Scheduler) -> None:
        self.network, self.scheduler, self._tokenizer = network, scheduler, tokenizer
        self.stops = [self.encode(stop)[-1] for stop in ".?!"]
        self.newline, self.end = self.encode("\n")[-1], tokenizer.eos_token_id

    def open(self) -> "_Reader":
        return _Reader(self)

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = self._tokenizer.encode(
            text, add_special_tokens=False, split_special_tokens=True
        )
        return tokens

    def prompt(self, asked: str, words: str) -> list[int]:
        agent, caller = (
            self.encode(" " + " ".join(text.split()[-_MOST_WORDS:]))[-_MOST_TOKENS:]
            for text in (asked or _OPENING_QUESTION, words.rstrip(_PUNCTUATION))
        )
        return [*self.encode("A phone call.\nAgent:"), *agent, *self.encode("\nCaller:"), *caller]


class _Reader:
    def __init__(self, model: TurnText) -> None:
        self._model, self._cache = model, KvCache()

    async def chance_of_end(self, asked: str, words: str, control: JobControl) -> float:
        steps = self._judge(asked, words)
        (chance,) = [each async for each in self._model.scheduler.stream(steps, control)]
        return chance

    def _judge(self, asked: str, words: str) -> Steps[float]:
        model = self._model
        first = self._next_token(prompt := model.prompt(asked, words))
        stop = model.stops[int(first[model.stops].argmax())]
        after_stop = self._next_token([*prompt, stop])[[model.newline, model.end]].sum()
        yield float(first[model.newline] + first[model.stops].sum() * after_stop)

    def _next_token(self, tokens: list[int]) -> Floats:
        """Returns the chance of each token after these."""
        network, cache = self._model.network, self._cache
        del cache.keys[shared_prefix(cache.keys, tokens[:-1]) :]
        new = tokens[len(cache.keys) :]
        (logits,) = network.logits(network.forward([(cache, network.embed(new))]))
        cache.keys += new
        weights = np.exp(logits - logits.max())
        chances: Floats = weights / weights.sum()
        return chances
