"""Llama-family models run on the CPU with 8-bit weights, and their sessions decode together."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto
from onnxruntime import OrtValue

from antiphon_engine.backends.llm.int8 import vision
from antiphon_engine.backends.llm.local_chat import (
    Key,
    LocalModel,
    MediaKey,
    Prompt,
    Render,
    Runner,
    Work,
)
from antiphon_engine.backends.onnx.graph import Graph
from antiphon_engine.backends.prompt.template import pictures_in
from antiphon_engine.interfaces import Picture, PromptMessage
from antiphon_engine.scheduling.scheduler import Batched
from antiphon_engine.util import Floats

_CACHE_BLOCK = 512  # tokens


def is_supported(config: Any) -> bool:
    text = config.get_text_config()
    return (
        text.model_type in ("llama", "qwen2")
        and text.hidden_act == "silu"
        and text.rope_parameters["rope_type"] in ("default", "linear", "llama3")
        and not getattr(text, "use_sliding_window", False)
        and _head_size(text) % 16 == 0  # as the attention kernel requires
        and (text is config or vision.is_supported(config))
        and not getattr(config, "quantization_config", None)
    )


class KvCache:
    """A KV cache holds one sequence's attention state; `keys` says what is at each position."""

    def __init__(self) -> None:
        self.keys: list[Key] = []
        self.memory: Floats = np.zeros((0, 0, 0, 0, 0, 0), np.float32)
        self.bindings: list[onnxruntime.IOBinding] = []


@dataclass
class _Encoding:
    """A picture keeps this, so that one job carries on from where a cancelled one stopped."""

    keys: list[MediaKey]
    steps: Generator[None, Any, Floats]
    rows: Floats | None = None


class Int8Model(LocalModel):
    network: "Int8Llama"
    gate_batch, step_limit = 2, 30.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.spare_time_slice = 12  # a waiting user may arrive at any moment
        self.gate_slice = 21
        original: Any = self.network
        decoder = original.model.text_model if self.sees else original.model
        self.network = Int8Llama(decoder, original.lm_head, self.prompter.window)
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
        return (yield Batched(self._model.read, piece, batch))

    def first_logits(self, prompt: Prompt, state: Any, max_tokens: int) -> Floats:
        logits: Floats = self._model.network.logits(state[None])[0]
        return logits

    def decode(self, token: int) -> Work[Floats]:
        logits: Floats = yield Batched(self._model.decode, (self._kv_cache, token))
        return logits


class Int8Llama:
    """This network runs the Llama family's decoder over any mix of sequences in one pass.

    The weighted parts take the rows of all sequences together, so the weights are read once.
    Attention runs between them for each sequence alone, and extends that sequence's cache in place.
    """

    def __init__(self, model: Any, head: torch.nn.Linear, window: int) -> None:
        config = model.config
        self._table = model.embed_tokens.weight.detach().to(torch.float16, copy=True).numpy()
        self._layers = len(model.layers)
        self._kv_heads = config.num_key_value_heads
        self._head_size = _head_size(config)
        self._attention = _attention(model, window)
        self._outputs = [output.name for output in self._attention.get_outputs()]
        layers = list(model.layers)
        self._between = [
            _between(*pair) for pair in zip([None, *layers], [*layers, None], strict=True)
        ]
        graph = Graph()
        self._head = graph.open(graph.linear(graph.rms_norm(graph.input("x"), model.norm), head))

    def embed(self, tokens: Sequence[int]) -> Floats:
        rows: Floats = self._table[list(tokens)].astype(np.float32)
        return rows

    def forward(self, batch: Sequence[tuple[KvCache, Floats]]) -> Floats:
        """Return the last hidden state of each sequence, after its new rows.

        The caller adds the rows' keys afterwards, so a pass that raises changes no cache.
        """
        ends = np.cumsum([len(rows) for _, rows in batch])
        x = np.concatenate([rows for _, rows in batch])[None]
        spans = []
        for (cache, rows), end in zip(batch, ends, strict=True):
            total = len(cache.keys) + len(rows)
            self._reserve(cache, total)
            last = OrtValue.ortvalue_from_numpy(np.array([total - 1], np.int32))
            length = OrtValue.ortvalue_from_numpy(np.array(total, np.int32))
            spans.append((cache, slice(end - len(rows), end), last, length))

        x, qkv = self._between[0].run(None, {"x": x})
        mixed = np.empty((1, ends[-1], qkv.shape[2] - 2 * self._kv_heads * self._head_size), "f4")
        results = [OrtValue.ortvalue_from_numpy(mixed[:, span]) for _, span, _, _ in spans]
        for layer, stage in enumerate(self._between[1:]):
            for (cache, span, last, length), result in zip(spans, results, strict=True):
                binding = cache.bindings[layer]
                binding.bind_cpu_input("qkv", qkv[:, span])
                binding.bind_ortvalue_input("last", last)
                binding.bind_ortvalue_input("length", length)
                binding.bind_ortvalue_output(self._outputs[0], result)
                self._attention.run_with_iobinding(binding)
            x, *rest = stage.run(None, {"x": x, "mixed": mixed})
            qkv = rest[0] if rest else None
        hidden: Floats = x[0, ends - 1]
        return hidden

    def logits(self, hidden: Floats) -> Floats:
        logits: Floats = self._head.run(None, {"x": hidden[None]})[0][0]
        return logits

    def _reserve(self, cache: KvCache, tokens: int) -> None:
        if tokens <= cache.memory.shape[4]:
            return
        room = -(-tokens // _CACHE_BLOCK) * _CACHE_BLOCK
        memory = np.zeros((self._layers, 2, 1, self._kv_heads, room, self._head_size), np.float32)
        if kept := len(cache.keys):
            memory[..., :kept, :] = cache.memory[..., :kept, :]
        cache.memory, cache.bindings = memory, [self._bind(layer) for layer in memory]

    def _bind(self, layer: Floats) -> onnxruntime.IOBinding:
        binding = self._attention.io_binding()
        for past, present, array in zip(("keys", "values"), self._outputs[1:], layer, strict=True):
            shared = OrtValue.ortvalue_from_numpy(array)
            binding.bind_ortvalue_input(past, shared)
            binding.bind_ortvalue_output(present, shared)
        return binding


def _attention(model: Any, window: int) -> onnxruntime.InferenceSession:
    angles = model.rotary_emb(torch.zeros(1), torch.arange(window)[None])
    cos, sin = (table[0, :, : table.shape[-1] // 2] for table in angles)
    graph = Graph()
    outputs = graph.ops(
        "GroupQueryAttention",
        *(graph.input("qkv"), "", ""),
        *(graph.input("keys"), graph.input("values")),
        *(graph.input("last", TensorProto.INT32), graph.input("length", TensorProto.INT32)),
        *(cos, sin),
        count=3,
        num_heads=model.config.num_attention_heads,
        kv_num_heads=model.config.num_key_value_heads,
        do_rotary=1,
    )
    return graph.open(*outputs)


def _between(before: Any, after: Any) -> onnxruntime.InferenceSession:
    """Build everything from one layer's attention to the next one's."""
    graph = Graph()
    x = graph.input("x")
    if before is None:
        x = graph.op("Identity", x)
    else:
        x = graph.op("Add", x, graph.linear(graph.input("mixed"), before.self_attn.o_proj))
        normed = graph.rms_norm(x, before.post_attention_layernorm)
        gate, up = graph.split(graph.linear(normed, before.mlp.gate_proj, before.mlp.up_proj), 2)
        hidden = graph.op("Mul", graph.op("QuickGelu", gate, alpha=1.0), up)  # SiLU
        x = graph.op("Add", x, graph.linear(hidden, before.mlp.down_proj))
    if after is None:
        return graph.open(x)
    attention = after.self_attn
    normed = graph.rms_norm(x, after.input_layernorm)
    return graph.open(x, graph.linear(normed, attention.q_proj, attention.k_proj, attention.v_proj))


def _head_size(config: Any) -> int:
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(size)
