"""Runs Whisper's network on transformers' own modules, for CUDA, and for `--plain`.

Windows of several sessions are encoded, and decoded, as one batch. Their padding has no weight in
attention, so none changes another's result.
"""

import functools
from collections.abc import Generator, Sequence
from typing import Any

import torch
from torch.nn.functional import gelu, pad, scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

from antiphon_engine.backends.asr.alignment import alignment_heads
from antiphon_engine.backends.asr.whisper import Decoder, SharedDecoder, Window
from antiphon_engine.backends.common import hardware
from antiphon_engine.scheduling.scheduler import LARGEST_BATCH, Batched
from antiphon_engine.util import Floats


class TorchWhisper:
    def __init__(self, model: Any, *, batched: bool | None = None) -> None:
        """A CPU gains little from a batch, and needs short steps, so by default it has none."""
        self._model = model.requires_grad_(False)
        batched = hardware.is_parallel(model.device.type) if batched is None else batched
        self.most = LARGEST_BATCH if batched else 1
        self._alignment_heads = alignment_heads(model)
        layers = list(model.model.encoder.layers)
        # Windows that are at different layers cannot share a step, so a batch takes all in one.
        stages = [layers] if batched else [[layer] for layer in layers]
        self._stages = [functools.partial(_encode, stage) for stage in stages]

    def listen(self, mel: Floats, window: Window) -> Generator[Batched | None, Any, Decoder]:
        model, encoder = self._model, self._model.model.encoder
        bias = torch.tensor(window.bias).to(model.device, model.dtype)
        x = torch.tensor(mel).to(model.device, model.dtype)
        # The encoder's own forward accepts nothing but the full window.
        x = gelu(encoder.conv2(gelu(encoder.conv1(x)))).T
        x = x[window.rows.tolist()] + encoder.embed_positions.weight[window.positions.tolist()]
        for stage in self._stages:
            x = yield Batched(stage, (x, bias), self.most)
        x = encoder.layer_norm(x)
        heard = [_keys_and_values(layer.encoder_attn, x) for layer in model.model.decoder.layers]
        return _Transcript(self, torch.stack(heard, dim=1), bias)

    def cross_attention(self, transcript: "_Transcript", tokens: list[int]) -> Floats:
        inputs: list[torch.Tensor] = []
        self.decode([(transcript, tokens)], inputs)
        scores = []
        for layer, head in self._alignment_heads:
            attention = self._model.model.decoder.layers[layer].encoder_attn
            own = slice(head * attention.head_dim, (head + 1) * attention.head_dim)
            query, keys = attention.q_proj(inputs[layer][0]), transcript.heard[:, layer, 0]
            scores.append(query[:, own].float() @ keys[:, own].float().T / attention.head_dim**0.5)
        return (torch.stack(scores) + transcript.bias).softmax(-1).cpu().numpy()

    def decode(
        self,
        batch: Sequence[tuple["_Transcript", list[int]]],
        cross_inputs: list[torch.Tensor] | None = None,
    ) -> list[Floats]:
        """Extends each transcript by its tokens, and returns their logits.

        The input of each layer's cross-attention is added to `cross_inputs`, if that is given.
        """
        model, decoder = self._model, self._model.model.decoder
        transcripts = [transcript for transcript, _ in batch]
        counts = [len(tokens) for _, tokens in batch]
        rows = [tokens + [0] * (max(counts) - len(tokens)) for _, tokens in batch]
        tokens = torch.tensor(rows, device=model.device)
        lengths = [len(each.written) for each in transcripts]
        places = torch.tensor(lengths)[:, None] + torch.arange(tokens.shape[1])
        places = places.to(model.device)
        new = (torch.arange(len(batch), device=model.device)[:, None], places)
        written = _padded([each.written for each in transcripts])
        written = pad(written, (0, 0, 0, 0, 0, 0, 0, tokens.shape[1]))
        earlier = torch.arange(written.shape[1], device=model.device) <= places[:, None, :, None]
        heard = _padded([each.heard for each in transcripts])
        bias = _bias([each.bias for each in transcripts])

        positions = decoder.embed_positions.weight  # padding may run past their end
        x = decoder.embed_tokens(tokens) + positions[places.clamp(max=len(positions) - 1)]
        for at, layer in enumerate(decoder.layers):
            normed = layer.self_attn_layer_norm(x)
            written[:, :, at][new] = _keys_and_values(layer.self_attn, normed)
            x = x + _attend(layer.self_attn, normed, written[:, :, at], earlier)
            normed = layer.encoder_attn_layer_norm(x)
            if cross_inputs is not None:
                cross_inputs.append(normed)
            x = x + _attend(layer.encoder_attn, normed, heard[:, :, at], bias)
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        logits = model.proj_out(decoder.layer_norm(x)).float().cpu().numpy()
        for transcript, row, length, count in zip(
            transcripts, written, lengths, counts, strict=True
        ):
            transcript.written = row[: length + count]
        return [row[:count] for row, count in zip(logits, counts, strict=True)]


class _Transcript(SharedDecoder):
    """`heard` and `written` are keys and values: [frames or tokens, layers, 2, width]."""

    def __init__(self, network: TorchWhisper, heard: torch.Tensor, bias: torch.Tensor) -> None:
        self._network, self.heard, self.bias, self.written = network, heard, bias, heard[:0]

    def __call__(self, tokens: list[int]) -> Floats:
        return self._network.decode([(self, tokens)])[0]

    def drop(self, count: int) -> None:
        self.written = self.written[: len(self.written) - count]

    def cross_attention(self, tokens: list[int]) -> Floats:
        return self._network.cross_attention(self, tokens)

    def step(self, *tokens: int) -> Batched:
        return Batched(self._network.decode, (self, [*tokens]), self._network.most)


def _encode(
    layers: Sequence[Any], batch: Sequence[tuple[torch.Tensor, torch.Tensor]]
) -> list[torch.Tensor]:
    frames, biases = zip(*batch, strict=True)
    x, bias = _padded(frames), _bias(biases)
    for layer in layers:
        x = layer(x, bias)
    return [row[: len(own)] for row, own in zip(x, frames, strict=True)]


def _keys_and_values(attention: Any, x: torch.Tensor) -> torch.Tensor:
    return torch.stack([attention.k_proj(x), attention.v_proj(x)], dim=-2)


def _attend(attention: Any, x: torch.Tensor, memory: torch.Tensor, mask: torch.Tensor) -> Any:
    query, keys, values = (
        each.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
        for each in (attention.q_proj(x), *memory.unbind(-2))
    )
    mixed = scaled_dot_product_attention(query, keys, values, mask)
    return attention.out_proj(mixed.transpose(1, 2).flatten(2))


def _padded(rows: Sequence[torch.Tensor], filler: float = 0.0) -> torch.Tensor:
    if len(rows) == 1:
        return rows[0][None]
    return pad_sequence(list(rows), batch_first=True, padding_value=filler)


def _bias(biases: Sequence[torch.Tensor]) -> torch.Tensor:
    return _padded(biases, -torch.inf)[:, None, None]
