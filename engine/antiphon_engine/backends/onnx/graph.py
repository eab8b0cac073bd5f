"""Builds int8 onnxruntime graphs from torch modules. Values are float32, [1, rows, width]."""

import itertools
import math
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper

from antiphon_engine.backends.onnx.runtime import open_graph

_ROTATION_BLOCK = 32
_QUANTISED_AT_ONCE = 2**17  # weights
_CONTRIB = "com.microsoft"
_CONTRIB_OPS = {"GroupQueryAttention", "MatMulIntegerToFloat", "MultiHeadAttention", "QuickGelu"}


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._names = (f"v{number}" for number in itertools.count())

    def input(self, name: str, kind: int = TensorProto.FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, None))
        return name

    def constant(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            value = value.detach()
            value = (value.float() if value.is_floating_point() else value).contiguous().numpy()
        elif isinstance(value, list):
            value = np.array(value, np.int64)
        name = next(self._names)
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def ops(self, kind: str, *inputs: Any, count: int, **attributes: Any) -> list[str]:
        """Adds a node with `count` outputs. An input that is not a name becomes a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = list(itertools.islice(self._names, count))
        domain = _CONTRIB if kind in _CONTRIB_OPS else ""
        self._nodes.append(helper.make_node(kind, names, outputs, domain=domain, **attributes))
        return outputs

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.ops(kind, *inputs, count=1, **attributes)[0]

    def linear(self, x: str, *layers: torch.nn.Linear) -> str:
        """Adds the outputs of `layers` side by side, from one 8-bit product.

        Each row of `x` has its own scale, so a row's result does not depend on its batch.
        """
        # One scale for the whole tensor would ruin a language model. On AVX2, this product reads a
        # prompt about four times as fast as onnxruntime's 8-bit MatMulNBits.
        width = layers[0].weight.shape[1]
        turn = _rotation(width)
        # A few rows at a time stay in the processor's cache, which is several times as fast.
        rows = max(1, _QUANTISED_AT_ONCE // width)
        pieces = [
            quantise((piece.float().reshape(-1, len(turn)) @ turn).view(-1, width))
            for layer in layers
            for piece in layer.weight.detach().split(rows)
        ]
        int8 = np.empty((width, sum(len(piece) for piece, _ in pieces)), np.int8)
        np.concatenate([piece.numpy().T for piece, _ in pieces], axis=1, out=int8)
        scales = torch.cat([own for _, own in pieces])

        x = self.op("MatMul", self.op("Reshape", x, [-1, len(turn)]), turn)
        x = self.op("Reshape", x, [1, -1, width])
        # Pooling is vectorised for any number of rows, and ReduceMax is not.
        reach = self.op("Add", self.op("GlobalMaxPool", self.op("Abs", x)), np.float32(1e-12))
        step, zero = np.float32(1 / 127), np.uint8(128)
        x = self.op("QuantizeLinear", self.op("Div", x, reach), step, zero)
        y = self.op("Mul", self.op("MatMulIntegerToFloat", x, int8, step, scales, zero), reach)
        if all(layer.bias is None for layer in layers):
            return y
        return self.op("Add", y, torch.cat([_bias(layer) for layer in layers]))

    def split(self, x: str, parts: int) -> list[str]:
        return self.ops("Split", x, count=parts, axis=-1, num_outputs=parts)

    def layer_norm(self, x: str, norm: torch.nn.LayerNorm) -> str:
        return self.op("LayerNormalization", x, norm.weight, norm.bias, epsilon=norm.eps)

    def rms_norm(self, x: str, norm: Any) -> str:
        return self.op(
            "SimplifiedLayerNormalization", x, norm.weight, epsilon=norm.variance_epsilon
        )

    def open(self, *outputs: str) -> onnxruntime.InferenceSession:
        return open_graph(self.serialise(*outputs))

    def serialise(self, *outputs: str) -> bytes:
        results = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self._nodes, "int8", self._inputs, results, self._constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(_CONTRIB, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        data: bytes = model.SerializeToString()
        return data


def _rotation(width: int) -> torch.Tensor:
    """Returns an orthogonal Hadamard matrix whose size divides `width`.

    Turning the activations and the weights by it leaves their product unchanged, and spreads
    each outlier over a block, so that the outlier no longer sets the scale for its whole row.
    """
    matrix = torch.ones(1, 1)
    while len(matrix) < math.gcd(width, _ROTATION_BLOCK):
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(len(matrix))


def quantise(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the int8 form of a [outputs, inputs] matrix, and a scale for each output.

    Without VNNI, x86 adds the products of two neighbouring weights in 16 bits, and saturates
    if the two sum to more than 128. Bounding that sum costs half a bit, not a whole one.
    """
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    reach = torch.maximum(weight.abs().amax(dim=1), pairs.abs().amax(dim=1))
    scales = reach.clamp(min=1e-12) / 127
    return (weight / scales[:, None]).round().to(torch.int8), scales


def _bias(layer: torch.nn.Linear) -> torch.Tensor:
    bias: torch.Tensor | None = layer.bias
    return torch.zeros(layer.out_features) if bias is None else bias.float()
