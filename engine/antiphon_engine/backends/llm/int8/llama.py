"""The Llama family's decoder, over any mix of sequences in one pass.

The weighted parts take the rows of all sequences together, so the weights are read once.
Attention runs between them for each sequence alone, and extends that sequence's cache in place.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto
from onnxruntime import OrtValue

from antiphon_engine.backends.onnx.graph import Graph
from antiphon_engine.util import Floats

_CACHE_BLOCK = 512  # tokens


def is_supported(config: Any) -> bool:
    return (
        config.model_type in ("llama", "qwen2")
        and config.hidden_act == "silu"
        and config.rope_parameters["rope_type"] in ("default", "linear", "llama3")
        and not getattr(config, "use_sliding_window", False)
        and _head_size(config) % 16 == 0  # as the attention kernel requires
    )


def _head_size(config: Any) -> int:
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return int(size)


class KvCache:
    """Keys and values for one sequence. `labels` names what each position holds."""

    def __init__(self) -> None:
        self.labels: list[Hashable] = []
        self.memory: Floats = np.zeros((0, 0, 0, 0, 0, 0), np.float32)
        self.bindings: list[onnxruntime.IOBinding] = []


class Int8Llama:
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
        """The last hidden state of each sequence, after its new rows.

        The caller adds the rows' labels afterwards, so a pass that raises changes no cache.
        """
        ends = np.cumsum([len(rows) for _, rows in batch])
        x = np.concatenate([rows for _, rows in batch])[None]
        spans = []
        for (cache, rows), end in zip(batch, ends, strict=True):
            total = len(cache.labels) + len(rows)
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
        if kept := len(cache.labels):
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
    """Everything from one layer's attention to the next one's."""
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
