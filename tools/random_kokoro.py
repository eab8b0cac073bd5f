"""Kokoro's weights at any width, drawn at random. Only the torch network can run them.

The file has Kokoro's nodes and their weights, and none of the connections between them.
"""

import json
import math
import string
from pathlib import Path

import numpy as np
import onnx

from antiphon_engine.util import Floats

FULL_WIDTH = 512
_STYLE, _BINS, _DURATIONS = 128, 22, 50
_FRAMES_A_SYMBOL = 2.2  # of 25 ms, which is about the pace of speech
_SYMBOLS = " ,.!?ˈˌːæðŋθᵊ" + string.ascii_letters + "".join(map(chr, range(0x250, 0x2B0)))


class _Weights:
    def __init__(self) -> None:
        self.nodes: dict[str, list[Floats]] = {}
        self._chance = np.random.default_rng(0)

    def add(self, node: str, *shapes: tuple[int, ...], inputs: int = 1) -> list[Floats]:
        drawn = [self._chance.standard_normal(each, np.float32) / inputs**0.5 for each in shapes]
        self.nodes[node] = drawn
        return drawn

    def linear(self, name: str, inputs: int, outputs: int) -> None:
        self.add(f"{name}/MatMul", (inputs, outputs), inputs=inputs)
        self.add(f"{name}/Add", (outputs,), inputs=inputs)

    def conv(self, name: str, inputs: int, outputs: int, size: int) -> list[Floats]:
        return self.add(f"{name}/Conv", (outputs, inputs, size), (outputs,), inputs=inputs * size)

    def norm(self, name: str, width: int) -> None:
        self.add(f"{name}/LayerNormalization", (width,), (width,))

    def styled(self, name: str, width: int) -> None:
        self.add(f"{name}/fc/Gemm", (2 * width, _STYLE), (2 * width,), inputs=_STYLE)

    def lstm(self, name: str, inputs: int, outputs: int) -> None:
        shapes = (2, 2 * outputs, inputs), (2, 2 * outputs, outputs // 2), (2, 4 * outputs)
        self.add(f"{name}/LSTM", *shapes, inputs=inputs)

    def block(self, name: str, inputs: int, outputs: int, *, doubles: bool = False) -> None:
        for half, width in ((1, inputs), (2, outputs)):
            self.styled(f"{name}/norm{half}", width)
            self.conv(f"{name}/conv{half}", width, outputs, 3)
        if inputs != outputs:
            self.conv(f"{name}/conv1x1", inputs, outputs, 1)
        if doubles:
            self.add(f"{name}/pool/ConvTranspose", (inputs, 1, 3), (inputs,), inputs=3)

    def snake_block(self, name: str, width: int, size: int) -> None:
        for at in range(6):
            self.nodes[f"{name}/Mul_{3 * at}".removesuffix("_0")] = [np.ones((1, width, 1), "f4")]
            self.styled(f"{name}/adain{1 + at % 2}.{at // 2}", width)
            self.conv(f"{name}/convs{1 + at % 2}.{at // 2}", width, width, size)


def save(folder: Path, width: int = 16) -> Path:
    """Lays the files out as Kokoro's repository does, and returns the voice's."""
    weights = _Weights()
    _albert(weights, width)
    _encoder(weights, width)
    _decoder(weights, width)
    nodes, tensors = [], []
    for name, arrays in weights.nodes.items():
        inputs = [f"{name}:{at}" for at in range(len(arrays))]
        tensors += list(map(onnx.numpy_helper.from_array, arrays, inputs))
        nodes.append(onnx.helper.make_node(name.rpartition("/")[2], inputs, [name], name))
    for part in ("onnx", "voices"):
        (folder / part).mkdir(parents=True)
    graph = onnx.helper.make_graph(nodes, "kokoro", [], [], tensors)
    onnx.save(onnx.helper.make_model(graph), folder / "onnx/model.onnx")
    symbols = {symbol: at for at, symbol in enumerate(_SYMBOLS, start=1)}
    (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": symbols}}))
    (styles,) = weights.add("styles", (510, 2 * _STYLE), inputs=100)
    styles.tofile(voice := folder / "voices/af_random.bin")
    return voice


def _albert(weights: _Weights, width: int) -> None:
    name, narrow, wide = "/encoder/bert", width // 4, max(64, width * 3 // 2)
    for table, rows in (("word", 178), ("position", 512), ("token_type", 2)):
        weights.add(f"{name}/embeddings/{table}_embeddings/Gather", (rows, narrow))
    weights.norm(f"{name}/embeddings/LayerNorm", narrow)
    weights.linear(f"{name}/encoder/embedding_hidden_mapping_in", narrow, wide)
    layer = f"{name}/encoder/albert_layer_groups.0/albert_layers.0"
    for part in ("query", "key", "value", "dense"):
        weights.linear(f"{layer}/attention/{part}", wide, wide)
    weights.linear(f"{layer}/ffn", wide, 4 * width)
    weights.linear(f"{layer}/ffn_output", 4 * width, wide)
    for part in ("attention/LayerNorm", "full_layer_layer_norm"):
        weights.norm(f"{layer}/{part}", wide)
    weights.linear("/encoder/bert_encoder", wide, width)


def _encoder(weights: _Weights, width: int) -> None:
    text, predictor = "/encoder/text_encoder", "/encoder/predictor"
    weights.add(f"{text}/embedding/Gather", (178, width))
    weights.lstm(f"{text}/lstm", width, width)
    for at in range(3):
        weights.conv(f"{text}/cnn.{at}/cnn.{at}.0", width, width, 5)
        weights.norm(f"{text}/cnn.{at}/cnn.{at}.1", width)
        weights.lstm(f"{predictor}/text_encoder/lstms.{2 * at}", width + _STYLE, width)
        weights.styled(f"{predictor}/text_encoder/lstms.{2 * at + 1}", width)
    for name in (f"{predictor}/lstm", "/encoder/shared"):
        weights.lstm(name, width + _STYLE, width)
    weights.linear(durations := f"{predictor}/duration_proj/linear_layer", width, _DURATIONS)
    weights.nodes[f"{durations}/Add"][0][:] = -math.log(_DURATIONS / _FRAMES_A_SYMBOL - 1)
    for curve, mean in (("F0", 200), ("N", 0)):
        weights.block(f"/encoder/{curve}.0", width, width)
        weights.block(f"/encoder/{curve}.1", width, width // 2, doubles=True)
        weights.block(f"/encoder/{curve}.2", width // 2, width // 2)
        weights.conv(f"/encoder/{curve}_proj", width // 2, 1, 1)[1][:] = mean
        weights.conv(f"/decoder/decoder/{curve}_conv", 1, 1, 3)[0][:] /= 1 + mean


def _decoder(weights: _Weights, width: int) -> None:
    name, generator = "/decoder/decoder", "/decoder/decoder/generator"
    weights.block(f"{name}/encode", width + 2, 2 * width)
    weights.conv(f"{name}/asr_res/asr_res.0", width, width // 8, 1)
    for at in range(4):
        inputs, outputs = 2 * width + width // 8 + 2, width if at == 3 else 2 * width
        weights.block(f"{name}/decode.{at}", inputs, outputs, doubles=at == 3)
    weights.linear(f"{generator}/m_source/l_linear", 9, 1)
    for at, (size, tone_size, tone_block) in enumerate([(20, 12, 7), (12, 1, 11)]):
        shapes = (width, width // 2, size), (width // 2,)
        weights.add(f"{generator}/ups.{at}/ConvTranspose", *shapes, inputs=2 * width)
        width //= 2
        # The phase of a silent band is rounding noise, which trained weights have learnt to ignore.
        tone, _ = weights.conv(f"{generator}/noise_convs.{at}", _BINS, width, tone_size)
        tone[:, _BINS // 2 :] = 0
        weights.snake_block(f"{generator}/noise_res.{at}", width, tone_block)
        for each, block in enumerate((3, 7, 11)):
            weights.snake_block(f"{generator}/resblocks.{3 * at + each}", width, block)
    weights.conv(f"{generator}/conv_post", width, _BINS, 7)[0][:] /= 20
    weights.add(f"{generator}/istft/stft/ConvTranspose", (_BINS, 1, 20), inputs=100_000)
