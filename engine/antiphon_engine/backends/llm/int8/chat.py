"""Llama-family models run on the CPU with 8-bit weights, and their sessions decode together."""

import itertools
import time
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from antiphon_engine.backends.llm.int8 import vision
from antiphon_engine.backends.llm.int8.llama import Int8Llama, KvCache
from antiphon_engine.backends.llm.int8.speculation import Drafter, DraftModel, from_context
from antiphon_engine.backends.llm.local_chat import (
    Key,
    LocalModel,
    MediaKey,
    Prompt,
    Render,
    SharingRunner,
    Work,
)
from antiphon_engine.backends.llm.prefix_cache import BLOCK, PrefixCache
from antiphon_engine.backends.onnx.graph_cache import GraphCache
from antiphon_engine.context import pictures_in
from antiphon_engine.interfaces import Picture, PromptMessage
from antiphon_engine.scheduling.scheduler import Batched, JobControl
from antiphon_engine.util import Floats

_CHEAP_ROWS = 6  # past so many, a pass is bound by arithmetic, and a guess costs what it may save
_MOST_GUESSES = 4
_REPLY_ROOM = 96  # tokens
_AWAITED_BATCH = 3  # prompts that users wait for share a pass, and no gate joins them
_SHORTEST_STEP_SECONDS, _LONGEST_STEP_SECONDS = 0.01, 0.25


@dataclass
class _Encoding:
    """A picture keeps this, so that one job carries on from where a cancelled one stopped."""

    keys: list[MediaKey]
    steps: Generator[None, Any, Floats]
    rows: Floats | None = None


class Int8Model(LocalModel):
    network: Int8Llama
    backend, gate_batch, step_limit = "int8", 2, 30.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.gate_slice = 21
        self.prefixes = PrefixCache(self.options.prefix_cache_mib * 2**20)
        self.draft: DraftModel | None = None
        original: Any = self.network
        decoder = original.model.text_model if self.sees else original.model
        graphs = GraphCache(self.options.model, Int8Llama)
        self.network = Int8Llama(decoder, original.lm_head, self.prompter.window, graphs)
        self._vision = vision.Int8Vision(original.model) if self.sees else None

    def runner(self) -> "Int8Runner":
        return Int8Runner(self)

    def prompt(
        self, messages: Sequence[PromptMessage], render: Render, *, for_gate: bool = False
    ) -> Work[Prompt]:
        yield from ()  # the pictures are encoded later, once the prompt is known to fit
        text, processor = render(messages), self.processor
        if self._vision is None:
            return Prompt(text, [*self.prompter.encode(text)])
        edge, mark = processor.fake_image_token, processor.image_token
        framed = text.replace(mark, f"{edge}{processor.global_image_token}{mark}{edge}")
        spans = [(p, self.encoding(p, quick=for_gate).keys) for p in pictures_in(messages)]
        prompt = Prompt(text, [])
        prompt.add(self.prompter.encode(framed), processor.image_token_id, spans)
        return prompt

    def decode(self, batch: Sequence[tuple["Int8Runner", int]]) -> list[list[tuple[int, Floats]]]:
        """Read each runner's token and its guesses, and return each of those with its logits."""
        most = min(_MOST_GUESSES, _CHEAP_ROWS // len(batch) - 1)
        runs = [(runner.cache, [token, *runner.guess(token, most)]) for runner, token in batch]
        # A row to each entry, so that attention rounds just as it would with no guesses.
        rows = [(cache, self.network.embed([token])) for cache, run in runs for token in run]
        logits = iter(self.network.logits(self.network.forward(rows)))
        return [[(token, next(logits)) for token in run] for _, run in runs]

    def read(self, batch: Sequence[tuple[KvCache, Floats, list[Key]]]) -> list[Floats]:
        """Add a slice of a prompt to each cache, and return each one's last hidden state."""
        hidden = self.network.forward([(cache, rows) for cache, rows, _ in batch])
        for cache, _, keys in batch:
            cache.keys += keys
        return list(hidden)

    def encode(self, picture: Picture) -> Generator[None, Any, None]:
        while (encoding := self.encoding(picture)).rows is None:
            try:
                next(encoding.steps)
            except StopIteration as end:
                encoding.rows = end.value
            except Exception:
                picture.encoding = None
                raise
            yield None

    def encoding(self, picture: Picture, *, quick: bool = False) -> _Encoding:
        """Return a picture's encoding, done or not. `quick` counts only if it is not yet begun."""
        assert self._vision is not None
        if picture.encoding is None:
            keys = [MediaKey() for _ in range(self._vision.tokens)]
            picture.encoding = _Encoding(keys, self._vision_steps(picture.image, quick))
        encoding: _Encoding = picture.encoding
        return encoding

    def _vision_steps(self, image: Any, quick: bool) -> Generator[None, Any, Floats]:
        assert self._vision is not None
        # Unsplit, the processor's first resize (up to 2,048 pixels) is undone by its second.
        prepared = self.processor.image_processor(
            images=[[image]], do_image_splitting=False, do_resize=False, return_tensors="np"
        )
        pixels = prepared.pixel_values[0, 0].astype(np.float32)
        return (yield from self._vision.encode(pixels, quick=quick))


class Int8Runner(SharingRunner):
    def __init__(self, model: Int8Model) -> None:
        self._model, self.cache = model, KvCache()
        self.keys = self.cache.keys
        self._drafter = Drafter(model.draft) if model.draft else None
        # Guesses that have been read into the cache past its keys, each with the logits after it.
        self._ahead: deque[tuple[int, Floats]] = deque()
        # The last position that was read, its key and its state. A reply may start from there.
        self._last_read: tuple[int, Key, Floats] | None = None

    def export(self, start: int) -> torch.Tensor:
        return self.cache.block(start).half()

    def restore(self, keys: Sequence[Key], blocks: Sequence[torch.Tensor]) -> None:
        self._last_read = None
        # The prompt's last part of a block and the reply come next, and to grow again is a copy.
        self._model.network.reserve(self.cache, len(self.keys) + len(keys) + BLOCK + _REPLY_ROOM)
        for index, block in enumerate(blocks):
            self.cache.block(len(self.keys) + index * BLOCK).copy_(block)
        self.keys += keys

    def prepare(self, prompt: Prompt) -> Work[None]:
        for picture in prompt.pictures.values():
            yield from self._model.encode(picture)
        # Room for a short reply too, so that the cache seldom grows while someone waits.
        size = len(prompt.keys)
        self._model.network.reserve(self.cache, size + min(size // 4, _REPLY_ROOM))

    def keep(self, count: int) -> None:
        del self.keys[count:]
        self._ahead.clear()

    def extend(self, prompt: Prompt, stop: int, batch: int, control: JobControl) -> Work[Any]:
        start, keys = len(self.keys), prompt.keys[len(self.keys) : stop]
        last, self._last_read = self._last_read, None
        if last and (start, keys) == (last[0], [last[1]]):
            self.keys += keys
            state = last[2]
        else:
            state = yield from self._read(prompt, stop, batch, control)
        self._last_read = stop - 1, keys[-1], state
        return state

    def _read(self, prompt: Prompt, stop: int, batch: int, control: JobControl) -> Work[Any]:
        start, network = len(self.keys), self._model.network
        rows = network.embed(prompt.tokens(start, stop))
        for at, picture in prompt.pictures.items():
            own = picture.encoding.rows
            if (low := max(start, at)) < (high := min(stop, at + len(own))):
                rows[low - start : high - start] = own[low - at : high - at]
        if batch > 1 or not control.takes_spare_time:
            work = self.cache, rows, prompt.keys[start:stop]
            return (yield Batched(self._model.read, work, batch if batch > 1 else _AWAITED_BATCH))
        # A waiting user may arrive at any moment, and a large model's pass is long.
        step_ends = _step_end(control)
        for hidden in network.layers([(self.cache, rows)]):
            if hidden is None and time.monotonic() > step_ends:
                yield None
                step_ends = _step_end(control)
        assert hidden is not None
        self.keys += prompt.keys[start:stop]
        return hidden[0]

    def first_logits(self, prompt: Prompt, state: Any, max_tokens: int) -> Floats:
        logits: Floats = self._model.network.logits(state[None])[0]
        return logits

    def guess(self, token: int, most: int) -> list[int]:
        """Return tokens that may follow this one. A token that ends the reply is never read."""
        if most < 1:
            return []
        guesses = from_context(keys := [*self.keys, token], most)
        if self._drafter and not guesses:
            guesses = self._drafter.guess(keys, most)
        stops, room = self._model.detokenizers.stops, self._model.prompter.window - len(keys)
        return list(itertools.takewhile(lambda guess: guess not in stops, guesses[:room]))

    def decode(self, token: int) -> Work[Floats]:
        if not self._ahead or self._ahead[0][0] != token:
            self._ahead.clear()
            self._ahead += yield Batched(self._model.decode, (self, token))
        self.keys.append(token)
        return self._ahead.popleft()[1]

    def decode_run(self, tokens: Sequence[int]) -> Work[Floats]:
        if len(tokens) == 1:
            return (yield from self.decode(tokens[0]))
        self._ahead.clear()
        state = yield Batched(
            self._model.read, (self.cache, self._model.network.embed(tokens), list(tokens))
        )
        logits: Floats = self._model.network.logits(state[None])[0]
        return logits


def _step_end(control: JobControl) -> float:
    """A job that has had to wait takes a longer step, to get its share of a busy device."""
    now = time.monotonic()
    return now + min(max((now - control.served) / 4, _SHORTEST_STEP_SECONDS), _LONGEST_STEP_SECONDS)
