"""Builds the blocks that Whisper and the SigLIP vision tower have in common."""

from collections.abc import Generator, Sequence
from typing import Any

import onnxruntime

from antiphon_engine.backends.onnx.graph import Graph
from antiphon_engine.util import Floats

GELUS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}


def feed_forward(graph: Graph, x: str, norm: Any, mlp: Any, activation: str) -> str:
    hidden = graph.linear(graph.layer_norm(x, norm), mlp.fc1)
    hidden = graph.op("Gelu", hidden, approximate=GELUS[activation])
    return graph.op("Add", x, graph.linear(hidden, mlp.fc2))


def encoder_layer(
    attention: Any, mlp: Any, norms: tuple[Any, Any], activation: str, *, biased: bool = False
) -> list[onnxruntime.InferenceSession]:
    """Builds a layer as two graphs, so that urgent work waits for half a layer at most."""
    first = Graph()
    x = first.input("x")
    normed = first.layer_norm(x, norms[0])
    qkv = first.linear(normed, attention.q_proj, attention.k_proj, attention.v_proj)
    bias = first.input("bias") if biased else ""
    inputs = (*first.split(qkv, 3), "", "", bias)
    mixed = first.op("MultiHeadAttention", *inputs, num_heads=attention.num_heads)
    attended = first.op("Add", x, first.linear(mixed, attention.out_proj))

    second = Graph()
    fed = feed_forward(second, second.input("x"), norms[1], mlp, activation)
    return [first.open(attended), second.open(fed)]


def run_in_steps(
    stages: Sequence[onnxruntime.InferenceSession], x: Floats, **others: Any
) -> Generator[None, Any, Floats]:
    """Passes `x` through the stages, each of which also takes those of `others` that it names."""
    for stage in stages:
        offered = {"x": x, **others}
        (x,) = stage.run(None, {each.name: offered[each.name] for each in stage.get_inputs()})
        yield None
    return x
