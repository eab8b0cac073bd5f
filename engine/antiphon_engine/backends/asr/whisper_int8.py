"""Runs Whisper's network in int8 on onnxruntime, for a window of any length up to 30 seconds."""

from collections.abc import Generator
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto

from antiphon_engine.backends.asr.alignment import alignment_heads
from antiphon_engine.backends.asr.whisper import Decoder, Window
from antiphon_engine.backends.onnx.encoder import encoder_layer, feed_forward, run_in_steps
from antiphon_engine.backends.onnx.graph import Graph
from antiphon_engine.util import Floats


class Int8Whisper:
    def __init__(self, model: Any) -> None:
        encoder, config = model.model.encoder, model.config
        self._heads = config.decoder_attention_heads
        self._head_size = config.d_model // self._heads
        self._stages = [_stem(encoder)]
        for layer in encoder.layers:
            norms = (layer.self_attn_layer_norm, layer.final_layer_norm)
            activation = config.activation_function
            self._stages += encoder_layer(layer.self_attn, layer, norms, activation, biased=True)
        self._embeddings = model.model.decoder.embed_tokens.weight.detach().half().numpy()
        self._alignment_heads = alignment_heads(model)
        self._memory = self._build_memory(model)
        self._decoder = self._build_decoder(model)

    def listen(self, mel: Floats, window: Window) -> Generator[None, Any, Decoder]:
        encoded = yield from run_in_steps(
            self._stages,
            mel[None],
            rows=window.rows,
            positions=window.positions,
            bias=_bias(window, len(window.rows)),
        )
        memory = self._memory.run(None, {"x": encoded})
        return _Transcript(self._decoder, self._embeddings, memory, window, self._alignment_heads)

    def _build_memory(self, model: Any) -> onnxruntime.InferenceSession:
        """Builds the graph that makes every layer's cross-attention keys and values, once."""
        graph = Graph()
        x = graph.layer_norm(graph.input("x"), model.model.encoder.layer_norm)
        attentions = [layer.encoder_attn for layer in model.model.decoder.layers]
        layers = [each for attention in attentions for each in (attention.k_proj, attention.v_proj)]
        shape = [1, -1, self._heads, self._head_size]
        return graph.open(
            *(
                graph.op("Transpose", graph.op("Reshape", part, shape), perm=[0, 2, 1, 3])
                for part in graph.split(graph.linear(x, *layers), len(layers))
            )
        )

    def _build_decoder(self, model: Any) -> onnxruntime.InferenceSession:
        decoder, graph = model.model.decoder, Graph()
        positions = graph.input("positions", TensorProto.INT64)
        placed = graph.op("Gather", decoder.embed_positions.weight, positions)
        x = graph.op("Add", graph.input("embedded"), placed)
        bias, presents, queries = graph.input("bias"), [], []
        for index, layer in enumerate(decoder.layers):
            past = [graph.input(f"past{2 * index + half}") for half in (0, 1)]
            own, normed = layer.self_attn, graph.layer_norm(x, layer.self_attn_layer_norm)
            qkv = graph.split(graph.linear(normed, own.q_proj, own.k_proj, own.v_proj), 3)
            mixed, *present = graph.ops(
                "MultiHeadAttention",
                *(*qkv, "", "", "", *past),
                count=3,
                num_heads=self._heads,
                unidirectional=1,
            )
            presents += present
            x = graph.op("Add", x, graph.linear(mixed, own.out_proj))

            memory = [graph.input(f"memory{2 * index + half}") for half in (0, 1)]
            cross, normed = layer.encoder_attn, graph.layer_norm(x, layer.encoder_attn_layer_norm)
            queries.append(query := graph.linear(normed, cross.q_proj))
            mixed = graph.op(
                "MultiHeadAttention", query, *memory, "", "", bias, num_heads=self._heads
            )
            x = graph.op("Add", x, graph.linear(mixed, cross.out_proj))
            activation = model.config.activation_function
            x = feed_forward(graph, x, layer.final_layer_norm, layer, activation)
        logits = graph.linear(graph.layer_norm(x, decoder.layer_norm), model.proj_out)
        # The queries are computed anyway, and are fetched only to time words.
        return graph.open(logits, *presents, *queries)


class _Transcript:
    def __init__(
        self,
        graph: onnxruntime.InferenceSession,
        embeddings: NDArray[np.float16],
        memory: list[Floats],
        window: Window,
        heads: list[tuple[int, int]],
    ) -> None:
        self._graph, self._embeddings, self._window = graph, embeddings, window
        self._memory = {f"memory{index}": array for index, array in enumerate(memory)}
        self._past = [array[:, :, :0] for array in memory]
        self._heads, self._outputs = heads, [each.name for each in graph.get_outputs()]

    def __call__(self, tokens: list[int]) -> Floats:
        return self._read(tokens, self._outputs[: 1 + len(self._past)])[0]

    def cross_attention(self, tokens: list[int]) -> Floats:
        queries, scores = self._read(tokens, self._outputs)[1:], []
        for layer, head in self._heads:
            keys = self._memory[f"memory{2 * layer}"][0, head]
            query = queries[layer].reshape(len(tokens), -1, keys.shape[1])[:, head]
            # Unlike `@`, this wakes no BLAS threads, which would spin beside the graphs' own.
            scores.append(np.einsum("td,fd->tf", query, keys) / keys.shape[1] ** 0.5)
        biased = np.stack(scores) + self._window.bias
        weights = np.exp(biased - biased.max(axis=-1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=-1, keepdims=True))

    def _read(self, tokens: list[int], outputs: list[str]) -> list[Floats]:
        """Keeps the new keys and values, and returns the other outputs."""
        start = self._past[0].shape[2]
        feed = self._memory | {f"past{index}": array for index, array in enumerate(self._past)}
        new = {
            "bias": _bias(self._window, len(tokens)),
            "embedded": self._embeddings[None, tokens].astype(np.float32),
            "positions": np.arange(start, start + len(tokens), dtype=np.int64),
        }
        logits, *rest = self._graph.run(outputs, feed | new)
        self._past, queries = rest[: len(self._past)], rest[len(self._past) :]
        return [each[0] for each in (logits, *queries)]

    def drop(self, count: int) -> None:
        self._past = [array[:, :, : array.shape[2] - count] for array in self._past]


def _bias(window: Window, queries: int) -> Floats:
    return np.tile(window.bias, (1, 1, queries, 1))


def _stem(encoder: Any) -> onnxruntime.InferenceSession:
    graph = Graph()
    x = graph.input("x")
    for conv in (encoder.conv1, encoder.conv2):
        x = graph.op("Conv", x, conv.weight, conv.bias, strides=conv.stride, pads=[1, 1])
        x = graph.op("Gelu", x)
    x = graph.op("Transpose", x, perm=[0, 2, 1])
    x = graph.op("Gather", x, graph.input("rows", TensorProto.INT64), axis=1)
    positions = graph.input("positions", TensorProto.INT64)
    return graph.open(
        graph.op("Add", x, graph.op("Gather", encoder.embed_positions.weight, positions))
    )
