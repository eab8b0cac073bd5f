"""Trains the transformer to denoise a chunk, given its history and its prompt."""

from typing import Any

import torch
from torch import Tensor

from .examples import Examples
from .optimise import minimise

STEPS = 1600
BATCH = 24
HISTORY_SIZES = (16, 2, 1)  # the pipeline's default: long, mid and short
HISTORY_NOISE = 0.3
PROMPT_NOISE = 0.02
# The first and the last latent frame meet the neighbouring chunks, where errors show as a jump.
FRAME_WEIGHTS = (3.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 2.0)


def train_transformer(transformer: Any, examples: Examples) -> None:
    minimise("Transformer", transformer, lambda: _loss(transformer, examples), STEPS, rate=6e-3)


def _loss(transformer: Any, examples: Examples) -> Tensor:
    rows = torch.randint(len(examples.chunks), (BATCH,))
    clean, prompts = examples.chunks[rows], examples.prompts[rows]
    # Mostly heavy noise: under less, the answer can be read off without history or prompt.
    # An opening chunk gets less, as it has to learn to take its place from the noisy latents.
    sigma = 1 - torch.rand(BATCH) ** torch.where(examples.opens_video[rows], 1.5, 3.0)
    predicted: Tensor = transformer(
        hidden_states=clean.lerp(torch.randn_like(clean), sigma.view(-1, 1, 1, 1, 1)),
        timestep=1000 * sigma,
        encoder_hidden_states=prompts + PROMPT_NOISE * torch.randn_like(prompts),
        **_history_arguments(examples, rows),
    ).sample
    weights = torch.tensor(FRAME_WEIGHTS)
    return (predicted - clean).square().mean((0, 1, 3, 4)) @ weights / weights.sum()


def _history_arguments(examples: Examples, rows: Tensor) -> dict[str, Tensor]:
    """The history as the pipeline passes it, behind the video's first frame.

    All but its last frame come from unrelated clips, so nothing pulls back to an earlier prompt.
    """
    unrelated = examples.chunks[torch.randint(len(examples.chunks), (3, BATCH))]
    first_frame = unrelated[0, :, :, :1]
    history = torch.cat([first_frame, unrelated[1], unrelated[2], examples.previous[rows]], dim=2)
    history += HISTORY_NOISE * torch.rand(BATCH, 1, 1, 1, 1) ** 2 * torch.randn_like(history)

    # Zeros stand for what a young video lacks: 18 frames after a picture, 10 after one chunk.
    missing = torch.tensor([18, 10, 9, 1, 0, 0])[torch.randint(6, (BATCH, 1))]
    position = torch.arange(history.shape[2])
    present = ((position == 0) | (position > missing)) & ~examples.opens_video[rows, None]
    history *= present[:, None, :, None, None]

    sizes = [1, *HISTORY_SIZES]
    first, long, mid, short = history.split(sizes, dim=2)
    sizes.append(examples.chunks.shape[2])
    indices = torch.arange(sum(sizes)).expand(BATCH, -1).split(sizes, dim=1)
    return {
        "latents_history_long": long,
        "latents_history_mid": mid,
        "latents_history_short": torch.cat([first, short], dim=2),
        "indices_latents_history_long": indices[1],
        "indices_latents_history_mid": indices[2],
        "indices_latents_history_short": torch.cat([indices[0], indices[3]], dim=1),
        "indices_hidden_states": indices[4],
    }
