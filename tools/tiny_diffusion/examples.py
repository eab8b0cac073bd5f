"""Makes the transformer's examples: a chunk, the latent frame before it, and its prompt."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import clips
from .clips import Look
from .text import MAX_TOKENS, embeddings
from .vae import encode, without_memory

BATCH = 8  # more would fall out of the CPU's cache
OPENING_SHARE = 0.3


@dataclass(frozen=True)
class Examples:
    chunks: Tensor
    previous: Tensor
    prompts: Tensor
    opens_video: Tensor


def make_examples(vae: Any, count: int) -> Examples:
    with without_memory(vae):
        batches = [_batch(vae) for _ in range(count // BATCH)]
    return Examples(*(torch.cat(column) for column in zip(*batches, strict=True)))


def _batch(vae: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    opens_video = torch.rand(BATCH) < OPENING_SHARE
    before, asked = clips.random_looks(BATCH), clips.random_looks(BATCH)
    # A prompt may name no colour or no shape, wholly or for its share of a blend. That one stays.
    asked = Look(asked.colours * _share_named(), asked.shapes * _share_named())
    after = Look(_fill(asked.colours, before.colours), _fill(asked.shapes, before.shapes))
    before = Look(
        torch.where(opens_video[:, None], after.colours, before.colours),
        torch.where(opens_video[:, None], after.shapes, before.shapes),
    )
    # Starts off the orbit teach the model to find its way back from its own errors.
    scenes = clips.random_scenes(before, after, stray=~opens_video & (torch.rand(BATCH) < 0.3))
    chunk = encode(vae, clips.draw(scenes, torch.arange(clips.CHUNK_FRAMES)[None]))
    previous = encode(vae, clips.draw(scenes, torch.arange(-5, 0)[None]))[:, :, -1:]
    return chunk, previous, embeddings(asked, MAX_TOKENS), opens_video


def _share_named() -> Tensor:
    kind = torch.rand(BATCH, 1)
    return torch.where(kind < 0.85, 1.0, torch.rand(BATCH, 1) * (kind < 0.92))


def _fill(asked: Tensor, current: Tensor) -> Tensor:
    return asked + (1 - asked.sum(1, keepdim=True)) * current
