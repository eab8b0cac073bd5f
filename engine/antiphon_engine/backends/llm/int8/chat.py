"""Llama-family models run on the CPU with 8-bit weights, and their sessions decode together."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from antiphon_engine.backends.llm.int8 import vision
from antiphon_engine.backends.llm.int8.llama import Int8Llama, KvCache
from antiphon_engine.backends.llm.int8.prefix_cache import PrefixCache
from antiphon_engine.backends.llm.local_chat import (
    Key,
    LocalModel,
    MediaKey,
    Prompt,
    Render,
    Runner,
    Work,
)
from antiphon_engine.backends.onnx.graph_cache import GraphCache
from antiphon_engine.context import pictures_in
from antiphon_engine.interfaces import Picture, PromptMessage
from antiphon_engine.scheduling.scheduler import Batched
from antiphon_engine.util import Floats, shared_prefix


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
        self.spare_time_slice = 12  # a waiting user may arrive at any moment
        self.gate_slice = 21
        self.prefixes = PrefixCache()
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

    def decode(self, batch: Sequence[tuple[KvCache, int]]) -> list[Floats]:
        hidden = self.network.forward([(cache, self.network.embed([t])) for cache, t in batch])
        logits = list(self.network.logits(hidden))
        for cache, token in batch:
            cache.keys.append(token)
        return logits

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


class Int8Runner(Runner):
    def __init__(self, model: Int8Model) -> None:
        self._model, self._kv_cache = model, KvCache()
        self.keys = self._kv_cache.keys

    def borrow(self, prompt: Prompt, salt: str) -> None:
        cache = self._kv_cache
        best, count = self._model.prefixes.longest(prompt.keys, cache, salt)
        # Attention rounds by how a prompt is sliced, so whole slices keep a repeat the same.
        count = min(count, len(prompt.keys) - 1)
        count -= count % self._model.spare_time_slice
        if count > (own := shared_prefix(self.keys, prompt.keys)):
            self._model.network.copy(best, cache, own, count)

    def prepare(self, prompt: Prompt) -> Work[None]:
        for picture in prompt.pictures.values():
            yield from self._model.encode(picture)

    def keep(self, count: int) -> None:
        del self.keys[count:]

    def extend(self, prompt: Prompt, stop: int, batch: int) -> Work[Any]:
        start = len(self.keys)
        rows = self._model.network.embed(prompt.tokens(start, stop))
        for at, picture in prompt.pictures.items():
            own = picture.encoding.rows
            if (low := max(start, at)) < (high := min(stop, at + len(own))):
                rows[low - start : high - start] = own[low - at : high - at]
        piece = self._kv_cache, rows, prompt.keys[start:stop]
        state = yield Batched(self._model.read, piece, batch)
        self._model.prefixes.keep(self._kv_cache)
        return state

    def first_logits(self, prompt: Prompt, state: Any, max_tokens: int) -> Floats:
        logits: Floats = self._model.network.logits(state[None])[0]
        return logits

    def decode(self, token: int) -> Work[Floats]:
        logits: Floats = yield Batched(self._model.decode, (self._kv_cache, token))
        return logits

    def decode_run(self, tokens: Sequence[int]) -> Work[Floats]:
        if len(tokens) == 1:
            return (yield from self.decode(tokens[0]))
        piece = self._kv_cache, self._model.network.embed(tokens), list(tokens)
        state = yield Batched(self._model.read, piece)
        logits: Floats = self._model.network.logits(state[None])[0]
        return logits
