"""Runs Kokoro's network on torch, for the phrases of many calls at once.

The weights are read from the same ONNX file that a CPU runs, by the names of their nodes. Padding
is left out of every norm, convolution and recurrence, so no phrase changes another's sound.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import onnx
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import rnn

from antiphon_engine.util import Floats

_ALBERT = "/encoder/bert"
_ALBERT_LAYER = f"{_ALBERT}/encoder/albert_layer_groups.0/albert_layers.0"
_ALBERT_LAYERS, _HEAD_SIZE = 12, 64
_PREDICTOR, _DECODER = "/encoder/predictor", "/decoder/decoder"
_GENERATOR = f"{_DECODER}/generator"
_LAST_NODE = f"{_GENERATOR}/istft/stft/ConvTranspose"

_RATE, _FRAME_SAMPLES = 24_000, 600
_FFT, _HOP = 20, 5
_UPSAMPLING, _DILATIONS = (10, 6), (1, 3, 5)
_LOWEST_PITCH = 10.0  # in hertz; below it a sound is unvoiced
# cuDNN plans each new shape anew, so lengths are rounded up to a few.
_TOKEN_MULTIPLE, _FRAME_MULTIPLE = 16, 32


@dataclass(frozen=True)
class Phrase:
    tokens: list[int]
    style: Floats  # half for the sound, then half for the prosody
    speed: float


def is_kokoros(model: onnx.ModelProto) -> bool:
    """Says whether a graph has the nodes of Kokoro's own float export."""
    return any(node.name == _LAST_NODE for node in model.graph.node) and not any(
        "Quantize" in node.op_type for node in model.graph.node
    )


class _Rows:
    """This tells how much of each row of a padded batch is real."""

    def __init__(self, lengths: Sequence[int], width: int, device: torch.device) -> None:
        self.lengths, self.width = list(lengths), width
        self.counts = torch.tensor(self.lengths, device=device)[:, None, None]
        self.mask = torch.arange(width, device=device) < self.counts

    def scaled(self, factor: int, extra: int = 0) -> "_Rows":
        lengths = [length * factor + extra for length in self.lengths]
        return _Rows(lengths, self.width * factor + extra, self.counts.device)


class TorchKokoro:
    def __init__(self, model: onnx.ModelProto, device: str) -> None:
        """It names every type, since Whisper loads meanwhile, and changes torch's default one."""
        self._device = torch.device(device)
        tensors = {
            each.name: torch.tensor(onnx.numpy_helper.to_array(each), device=device).float()
            for each in model.graph.initializer
            if each.dims and each.data_type != onnx.TensorProto.INT64
        }
        self._weights = {
            node.name: [tensors[name] for name in node.input if name in tensors]
            for node in model.graph.node
        }
        self._lstms = {
            node.name: _lstm(*self._weights.pop(node.name)[:3])
            for node in model.graph.node
            if node.op_type == "LSTM"
        }
        self._window = torch.hann_window(_FFT, dtype=torch.float32, device=device)

    @torch.inference_mode()
    def speak(self, phrases: Sequence[Phrase]) -> list[Floats]:
        device, lengths = self._device, [len(each.tokens) for each in phrases]
        text = _Rows(lengths, _rounded(max(lengths), _TOKEN_MULTIPLE), device)
        tokens = torch.tensor(
            [each.tokens + [0] * (text.width - len(each.tokens)) for each in phrases], device=device
        )
        styles = torch.cat([torch.tensor(each.style) for each in phrases]).to(device)
        timbre, prosody = styles.chunk(2, dim=1)
        speeds = torch.tensor([[each.speed] for each in phrases], device=device)

        context = self._context(tokens, prosody, text)
        odds = self._linear(
            f"{_PREDICTOR}/duration_proj/linear_layer",
            self._recur(f"{_PREDICTOR}/lstm", context, text),
        )
        durations = (odds.sigmoid().sum(-1) / speeds).round().clamp(min=1).long() * text.mask[:, 0]
        ends = durations.cumsum(1)
        totals = ends[:, -1].tolist()
        frames = _Rows(totals, _rounded(max(totals), _FRAME_MULTIPLE), device)
        times = torch.arange(frames.width, device=device).repeat(len(phrases), 1)
        spoken = torch.searchsorted(ends, times, right=True).clamp(max=text.width - 1)

        def by_frame(values: Tensor) -> Tensor:
            return values.take_along_dim(spoken[..., None], dim=1)

        shared = self._recur("/encoder/shared", by_frame(context), frames).mT
        pitch, energy = (self._curve(name, shared, prosody, frames) for name in ("F0", "N"))
        phonemes = by_frame(self._phonemes(tokens, text)).mT
        features = self._decode(phonemes, pitch, energy, timbre, frames)
        waves = self._generate(features, pitch, timbre, frames.scaled(2)).cpu().numpy()
        return [wave[: total * _FRAME_SAMPLES] for wave, total in zip(waves, totals, strict=True)]

    def _context(self, tokens: Tensor, prosody: Tensor, text: _Rows) -> Tensor:
        """Encodes each phoneme in its sentence and style, for its length, pitch and energy."""
        x = self._linear("/encoder/bert_encoder", self._albert(tokens, text))
        style = prosody[:, None].expand(-1, text.width, -1)
        for at in (0, 2, 4):
            name = f"{_PREDICTOR}/text_encoder/lstms"
            x = self._recur(f"{name}.{at}", torch.cat([x, style], dim=-1), text)
            gain, shift = self._styled(f"{name}.{at + 1}", prosody)
            x = (1 + gain.mT) * functional.layer_norm(x, x.shape[-1:]) + shift.mT
        return torch.cat([x, style], dim=-1)

    def _albert(self, tokens: Tensor, text: _Rows) -> Tensor:
        words, places, kinds = (
            self._weights[f"{_ALBERT}/embeddings/{name}_embeddings/Gather"][0]
            for name in ("word", "position", "token_type")
        )
        x = words[tokens] + kinds[0] + places[: text.width]
        x = self._norm(f"{_ALBERT}/embeddings/LayerNorm", x, 1e-12)
        x = self._linear(f"{_ALBERT}/encoder/embedding_hidden_mapping_in", x)
        layer, attention = _ALBERT_LAYER, f"{_ALBERT_LAYER}/attention"
        for _ in range(_ALBERT_LAYERS):
            query, key, value = (
                self._linear(f"{attention}/{name}", x)
                .unflatten(-1, (-1, _HEAD_SIZE))
                .transpose(1, 2)
                for name in ("query", "key", "value")
            )
            mixed = functional.scaled_dot_product_attention(query, key, value, text.mask[:, None])
            x = x + self._linear(f"{attention}/dense", mixed.transpose(1, 2).flatten(2))
            x = self._norm(f"{attention}/LayerNorm", x, 1e-12)
            wide = functional.gelu(self._linear(f"{layer}/ffn", x), approximate="tanh")
            x = x + self._linear(f"{layer}/ffn_output", wide)
            x = self._norm(f"{layer}/full_layer_layer_norm", x, 1e-12)
        return x

    def _phonemes(self, tokens: Tensor, text: _Rows) -> Tensor:
        name = "/encoder/text_encoder"
        x = self._weights[f"{name}/embedding/Gather"][0][tokens]
        for at in range(3):
            x = self._conv(f"{name}/cnn.{at}/cnn.{at}.0", x.mT, text).mT
            x = functional.leaky_relu(self._norm(f"{name}/cnn.{at}/cnn.{at}.1", x, 1e-5), 0.2)
        return self._recur(f"{name}/lstm", x, text)

    def _curve(self, name: str, x: Tensor, prosody: Tensor, rows: _Rows) -> Tensor:
        """Predicts the pitch or the energy, twice a frame."""
        for at in range(3):
            x, rows = self._block(f"/encoder/{name}.{at}", x, prosody, rows)
        return self._conv(f"/encoder/{name}_proj", x, rows) * rows.mask

    def _decode(
        self, phonemes: Tensor, pitch: Tensor, energy: Tensor, timbre: Tensor, rows: _Rows
    ) -> Tensor:
        curves = []
        for name, curve in (("F0", pitch), ("N", energy)):
            weight, bias = self._weights[f"{_DECODER}/{name}_conv/Conv"]
            curves.append(functional.conv1d(curve, weight, bias, stride=2, padding=1))
        x, _ = self._block(f"{_DECODER}/encode", torch.cat([phonemes, *curves], 1), timbre, rows)
        again = [self._conv(f"{_DECODER}/asr_res/asr_res.0", phonemes, rows), *curves]
        for at in range(4):
            x, _ = self._block(f"{_DECODER}/decode.{at}", torch.cat([x, *again], 1), timbre, rows)
        return x

    def _generate(self, x: Tensor, pitch: Tensor, timbre: Tensor, rows: _Rows) -> Tensor:
        source = self._harmonics(pitch, rows.scaled(_FRAME_SAMPLES // 2))
        for at, factor in enumerate(_UPSAMPLING):
            weight, bias = self._weights[f"{_GENERATOR}/ups.{at}/ConvTranspose"]
            x = functional.leaky_relu(x, 0.1) * rows.mask
            x = functional.conv_transpose1d(x, weight, bias, factor, factor // 2)
            stride = math.prod(_UPSAMPLING[at + 1 :])
            if is_last := stride == 1:
                x = functional.pad(x, (1, 0), mode="reflect")
            rows = rows.scaled(factor, is_last)
            weight, bias = self._weights[f"{_GENERATOR}/noise_convs.{at}/Conv"]
            tone = functional.conv1d(source, weight, bias, stride, stride // 2)
            x = x + self._snake_block(f"{_GENERATOR}/noise_res.{at}", tone, timbre, rows)
            names = (f"{_GENERATOR}/resblocks.{3 * at + each}" for each in range(3))
            x = (
                functools.reduce(torch.add, (self._snake_block(n, x, timbre, rows) for n in names))
                / 3
            )
        spectrum = self._conv(f"{_GENERATOR}/conv_post", functional.leaky_relu(x), rows)
        size, turn = spectrum.chunk(2, dim=1)
        size, turn = torch.where(rows.mask, size.exp(), 0), turn.sin()
        parts = torch.cat([size * turn.cos(), size * turn.sin()], dim=1)
        wave = functional.conv_transpose1d(
            parts, self._weights[_LAST_NODE][0], None, _HOP, _FFT // 2
        )
        return wave[:, 0] * (_FFT / _HOP)

    def _harmonics(self, pitch: Tensor, samples: _Rows) -> Tensor:
        """Returns the magnitudes and phases of a tone that follows the pitch."""
        (weight,), (bias,) = (
            self._weights[f"{_GENERATOR}/m_source/l_linear/{name}"] for name in ("MatMul", "Add")
        )
        step = _FRAME_SAMPLES // 2
        multiples = torch.arange(1, len(weight) + 1, device=self._device)[:, None]
        phase = (pitch * multiples / _RATE % 1).cumsum(-1) * 2 * math.pi * step
        sines = functional.interpolate(phase, scale_factor=step, mode="linear").sin() * 0.1
        voiced = (pitch > _LOWEST_PITCH).repeat_interleave(step, dim=-1)
        tone = ((sines * voiced).mT @ weight + bias).tanh()[..., 0]
        # Each row is mirrored at its own end.
        places = torch.arange(-_FFT // 2, samples.width + _FFT // 2, device=self._device).abs()
        places = torch.minimum(places, 2 * (samples.counts[:, 0] - 1) - places).clamp(min=0)
        spectrum = torch.stft(
            tone.gather(1, places),
            _FFT,
            _HOP,
            window=self._window,
            center=False,
            return_complex=True,
        )
        both = torch.cat([spectrum.abs(), spectrum.angle()], dim=1)
        return both * (torch.arange(both.shape[-1], device=self._device) <= samples.counts // _HOP)

    def _block(self, name: str, x: Tensor, style: Tensor, rows: _Rows) -> tuple[Tensor, _Rows]:
        """Runs a residual block. One that has a `pool` doubles the length."""
        y = functional.leaky_relu(self._adain(f"{name}/norm1", x, style, rows), 0.2)
        if pool := self._weights.get(f"{name}/pool/ConvTranspose"):
            y = functional.conv_transpose1d(y * rows.mask, pool[0], pool[1], 2, 1, 1, y.shape[1])
            x, rows = x.repeat_interleave(2, dim=-1), rows.scaled(2)
        y = self._adain(f"{name}/norm2", self._conv(f"{name}/conv1", y, rows), style, rows)
        y = self._conv(f"{name}/conv2", functional.leaky_relu(y, 0.2), rows)
        if f"{name}/conv1x1/Conv" in self._weights:
            x = self._conv(f"{name}/conv1x1", x, rows)
        return (x + y) / math.sqrt(2), rows

    def _snake_block(self, name: str, x: Tensor, style: Tensor, rows: _Rows) -> Tensor:
        for at, dilation in enumerate(_DILATIONS):
            y = x
            for half in (1, 2):
                number = 6 * at + 3 * (half - 1)
                (alpha,) = self._weights[f"{name}/Mul_{number}" if number else f"{name}/Mul"]
                y = self._adain(f"{name}/adain{half}.{at}", y, style, rows)
                y = y.addcdiv((alpha * y).sin_().square_(), alpha)
                y = self._conv(f"{name}/convs{half}.{at}", y, rows, dilation if half == 1 else 1)
            x = x + y
        return x

    def _adain(self, name: str, x: Tensor, style: Tensor, rows: _Rows) -> Tensor:
        """Normalises each channel over its own phrase, and gives it the style's mean and spread."""
        gain, shift = self._styled(name, style)
        x = (x - (x * rows.mask).sum(-1, keepdim=True) / rows.counts).mul_(rows.mask)
        variance = x.square().sum(-1, keepdim=True) / rows.counts
        return shift.addcmul(x, (1 + gain) * (variance + 1e-5).rsqrt())

    def _styled(self, name: str, style: Tensor) -> Sequence[Tensor]:
        return functional.linear(style, *self._weights[f"{name}/fc/Gemm"])[..., None].chunk(2, 1)

    def _conv(self, name: str, x: Tensor, rows: _Rows, dilation: int = 1) -> Tensor:
        weight, *bias = self._weights[f"{name}/Conv"]
        reach = dilation * (weight.shape[-1] // 2)
        return functional.conv1d(x * rows.mask, weight, next(iter(bias), None), 1, reach, dilation)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        (weight,), (bias,) = self._weights[f"{name}/MatMul"], self._weights[f"{name}/Add"]
        return functional.linear(x, weight.T, bias)

    def _norm(self, name: str, x: Tensor, epsilon: float) -> Tensor:
        weight, bias = self._weights[f"{name}/LayerNormalization"]
        return functional.layer_norm(x, weight.shape, weight, bias, epsilon)

    def _recur(self, name: str, x: Tensor, rows: _Rows) -> Tensor:
        packed = rnn.pack_padded_sequence(x, rows.lengths, batch_first=True, enforce_sorted=False)
        outputs, _ = self._lstms[f"{name}/LSTM"](packed)
        return rnn.pad_packed_sequence(outputs, batch_first=True, total_length=rows.width)[0]


def _lstm(inputs: Tensor, recurrent: Tensor, biases: Tensor) -> torch.nn.LSTM:
    lstm = torch.nn.LSTM(
        inputs.shape[-1],
        recurrent.shape[-1],
        bidirectional=True,
        device=inputs.device,
        dtype=inputs.dtype,
    )
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    state = {}
    for way, suffix in enumerate(("", "_reverse")):
        for name, gates in zip(
            names, (inputs[way], recurrent[way], *biases[way].chunk(2)), strict=True
        ):
            into, out, forget, cell = gates.chunk(4)  # in ONNX's order
            state[f"{name}_l0{suffix}"] = torch.cat([into, forget, cell, out])
    lstm.load_state_dict(state)
    return lstm.eval()


def _rounded(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple
