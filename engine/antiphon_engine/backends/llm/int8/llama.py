"""The Llama family's decoder runs here as onnxruntime graphs, with 8-bit weights."""

import weakref
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import TensorProto
from onnxruntime import OrtValue

from antiphon_engine.backends.common.hardware import cache_bytes_a_token
from antiphon_engine.backends.llm.int8 import vision
from antiphon_engine.backends.llm.int8.array_pool import ArrayPool
from antiphon_engine.backends.llm.local_chat import Key
from antiphon_engine.backends.llm.prefix_cache import BLOCK
from antiphon_engine.backends.onnx.graph import Graph
from antiphon_engine.backends.onnx.graph_cache import GraphCache
from antiphon_engine.util import Floats

_CACHE_BLOCK = 512  # tokens
_SPARE_TOKENS = 3_072  # so much of the memory of ended caches is kept for new ones
_SHORT_CACHE = 256  # one for a single question takes less


def is_supported(config: Any) -> bool:
    text = config.get_text_config()
    return (
        text.model_type in ("llama", "qwen2", "granite", "smollm3")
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
        self._give_back: Callable[[], object] = lambda: None

    @property
    def room(self) -> int:
        return int(self.memory.shape[4])

    def hold(self, memory: Floats, pool: ArrayPool) -> None:
        """Take this memory for as long as the cache lives, and give back what it had."""
        self._give_back()
        self.memory, self._give_back = memory, weakref.finalize(self, pool.give_back, memory)

    def block(self, start: int) -> torch.Tensor:
        return torch.from_numpy(self.memory[..., start : start + BLOCK, :])


@dataclass
class _Span:
    """A span is the rows of one sequence that attention takes together."""

    cache: KvCache
    rows: slice  # of the pass
    start: int  # in the cache

    def __post_init__(self) -> None:
        total = self.start + self.rows.stop - self.rows.start
        self.last = OrtValue.ortvalue_from_numpy(np.array([total - 1], np.int32))
        self.length = OrtValue.ortvalue_from_numpy(np.array(total, np.int32))
        self.is_block = total - self.start == BLOCK


class Int8Llama:
    """This network runs the Llama family's decoder over any mix of sequences in one pass.

    The weighted parts take the rows of all sequences together, so the weights are read once.
    Attention runs between them for each sequence alone, and extends that sequence's cache in place.
    """

    def __init__(self, model: Any, head: torch.nn.Linear, window: int, graphs: GraphCache) -> None:
        config = model.config
        self._table = graphs.array("embeddings", partial(_embeddings, model))
        self._embedding_scale = np.float32(getattr(config, "embedding_multiplier", 1))
        self._logit_scale = np.float32(1 / getattr(config, "logits_scaling", 1))
        self._layers = len(model.layers)
        self._kv_heads = config.num_key_value_heads
        self._head_size = _head_size(config)
        self._memory = ArrayPool(_SPARE_TOKENS * cache_bytes_a_token(config))
        layers = list(model.layers)
        # Some layers of SmolLM3 have no positions.
        rotary = [bool(getattr(layer.self_attn, "use_rope", True)) for layer in layers]
        kinds = {each: _attention(model, window, rotary=each) for each in set(rotary)}
        self._attention = [kinds[each] for each in rotary]
        self._outputs = [[each.name for each in kind.get_outputs()] for kind in self._attention]
        pairs = enumerate(zip([None, *layers], [*layers, None], strict=True))
        builds = {f"layer-{at}": partial(_between, *pair) for at, pair in pairs}
        builds["head"] = partial(_head, model.norm, head)
        self._graphs: list[onnxruntime.InferenceSession] = []
        self._opening: Callable[[], list[onnxruntime.InferenceSession]] | None = graphs.open(builds)

    def finish_loading(self) -> None:
        """Wait for the graphs, which open in the background, and let the float weights go."""
        if self._opening:
            self._graphs, self._opening = self._opening(), None

    def embed(self, tokens: Sequence[int]) -> Floats:
        rows: Floats = self._table[list(tokens)].astype(np.float32) * self._embedding_scale
        return rows

    def forward(self, batch: Sequence[tuple[KvCache, Floats]]) -> Floats:
        """Return the last hidden state of each entry, after its rows.

        Entries for the same cache follow on from each other. The caller adds the rows' keys
        afterwards, so a pass that raises or is abandoned changes no cache.
        """
        *_, hidden = self.layers(batch)
        assert hidden is not None
        return hidden

    def layers(self, batch: Sequence[tuple[KvCache, Floats]]) -> Generator[Floats | None]:
        """Run `forward` a layer at a time. It yields None after each, and then the result."""
        self.finish_loading()
        first, *between, _ = self._graphs
        spans, ends = self._spans(batch), np.cumsum([len(rows) for _, rows in batch])
        x = np.concatenate([rows for _, rows in batch])[None]
        x, qkv = first.run(None, {"x": x})
        mixed = np.empty((1, ends[-1], qkv.shape[2] - 2 * self._kv_heads * self._head_size), "f4")
        results = [OrtValue.ortvalue_from_numpy(mixed[:, span.rows]) for span in spans]
        for layer, stage in enumerate(between):
            for span, result in zip(spans, results, strict=True):
                binding = span.cache.bindings[layer]
                binding.bind_cpu_input("qkv", qkv[:, span.rows])
                binding.bind_ortvalue_input("last", span.last)
                binding.bind_ortvalue_input("length", span.length)
                binding.bind_ortvalue_output(self._outputs[layer][0], result)
                self._attention[layer].run_with_iobinding(binding)
                if span.is_block:  # as the prefix cache keeps it, so that a hit changes no reply
                    (own := span.cache.block(span.start)[layer]).copy_(own.half())
            x, *rest = stage.run(None, {"x": x, "mixed": mixed})
            qkv = rest[0] if rest else None
            yield None
        yield x[0, ends - 1]

    def _spans(self, batch: Sequence[tuple[KvCache, Floats]]) -> list[_Span]:
        """Cut the rows at each block's end, and make room for them."""
        spans, row, totals = [], 0, {cache: len(cache.keys) for cache, _ in batch}
        for cache, rows in batch:
            end = totals[cache] + len(rows)
            while (start := totals[cache]) < end:
                count = min(end - start, BLOCK - start % BLOCK)
                spans.append(_Span(cache, slice(row, row + count), start))
                row, totals[cache] = row + count, start + count
        for cache, total in totals.items():
            self.reserve(cache, total)
        return spans

    def logits(self, hidden: Floats) -> Floats:
        logits: Floats = self._graphs[-1].run(None, {"x": hidden[None]})[0][0] * self._logit_scale
        return logits

    def reserve(self, cache: KvCache, tokens: int) -> None:
        if tokens <= cache.room:
            return
        block = _CACHE_BLOCK if tokens > _SHORT_CACHE else _SHORT_CACHE // 2
        room = -(-tokens // block) * block
        memory = self._memory.take((self._layers, 2, 1, self._kv_heads, room, self._head_size))
        if kept := len(cache.keys):
            memory[..., :kept, :] = cache.memory[..., :kept, :]
        cache.hold(memory, self._memory)
        cache.bindings = [self._bind(*each) for each in enumerate(memory)]

    def _bind(self, layer: int, memory: Floats) -> onnxruntime.IOBinding:
        binding, outputs = self._attention[layer].io_binding(), self._outputs[layer][1:]
        for past, present, array in zip(("keys", "values"), outputs, memory, strict=True):
            shared = OrtValue.ortvalue_from_numpy(array)
            binding.bind_ortvalue_input(past, shared)
            binding.bind_ortvalue_output(present, shared)
        return binding


def _embeddings(model: Any) -> NDArray[np.float16]:
    table: NDArray[np.float16] = (
        model.embed_tokens.weight.detach().to(torch.float16, copy=True).numpy()
    )
    return table


def _attention(model: Any, window: int, *, rotary: bool) -> onnxruntime.InferenceSession:
    angles = model.rotary_emb(torch.zeros(1), torch.arange(window)[None])
    cos, sin = (table[0, :, : table.shape[-1] // 2] for table in angles)
    graph = Graph()
    outputs = graph.ops(
        "GroupQueryAttention",
        *(graph.input("qkv"), "", ""),
        *(graph.input("keys"), graph.input("values")),
        *(graph.input("last", TensorProto.INT32), graph.input("length", TensorProto.INT32)),
        *((cos, sin) if rotary else ()),
        count=3,
        num_heads=model.config.num_attention_heads,
        kv_num_heads=model.config.num_key_value_heads,
        do_rotary=int(rotary),
        scale=float(model.layers[0].self_attn.scaling),
    )
    return graph.open(*outputs)


def _between(before: Any, after: Any) -> bytes:
    """Build everything from one layer's attention to the next one's."""
    graph = Graph()

    def residual(x: str, update: str) -> str:
        if (scale := getattr(before, "residual_multiplier", 1)) != 1:
            update = graph.op("Mul", update, np.float32(scale))
        return graph.op("Add", x, update)

    x = graph.input("x")
    if before is None:
        x = graph.op("Identity", x)
    else:
        x = residual(x, graph.linear(graph.input("mixed"), before.self_attn.o_proj))
        normed = graph.rms_norm(x, before.post_attention_layernorm)
        gate, up = graph.split(graph.linear(normed, before.mlp.gate_proj, before.mlp.up_proj), 2)
        hidden = graph.op("Mul", graph.op("QuickGelu", gate, alpha=1.0), up)  # SiLU
        x = residual(x, graph.linear(hidden, before.mlp.down_proj))
    if after is None:
        return graph.serialise(x)
    attention = after.self_attn
    normed = graph.rms_norm(x, after.input_layernorm)
    return graph.serialise(
        x, graph.linear(normed, attention.q_proj, attention.k_proj, attention.v_proj)
    )


def _head(norm: Any, head: torch.nn.Linear) -> bytes:
    graph = Graph()
    return graph.serialise(graph.linear(graph.rms_norm(graph.input("x"), norm), head))


def _head_size(config: Any) -> int:
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(size)
