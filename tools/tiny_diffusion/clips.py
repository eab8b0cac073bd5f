"""Draws the training clips: one shape that swings round the middle of the picture.

Time is counted in frames from the start of a chunk; negative frames end the chunk before.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .words import COLOURS, SHAPES

SIDE = 64
CHUNK_FRAMES = 33
BACKGROUND = 0.08
ORBIT = 11.0  # pixels from the middle
SWING = 0.3 * math.tau  # the angle covered in a chunk
GLIDE_FRAMES = (10, 22)  # colour and shape change between these


@dataclass(frozen=True)
class Look:
    """A batch of mixtures: each row holds a weight for every colour, or for every shape."""

    colours: Tensor
    shapes: Tensor


@dataclass(frozen=True)
class Scenes:
    """A batch of chunks: where the shape starts, and how it looks at the start and at the end."""

    angle: Tensor
    distance: Tensor
    before: Look
    after: Look


def random_mixtures(count: int, choices: int) -> Tensor:
    """Rows of weights that sum to one: a single choice, or a blend of two."""
    first, second = torch.eye(choices)[torch.randint(choices, (2, count))]
    return torch.lerp(first, second, torch.rand(count, 1) * (torch.rand(count, 1) < 0.5))


def random_looks(count: int) -> Look:
    return Look(random_mixtures(count, len(COLOURS)), random_mixtures(count, len(SHAPES)))


def random_scenes(before: Look, after: Look, stray: Tensor) -> Scenes:
    """Scenes that start on the orbit, or off it where `stray` is true."""
    count = len(stray)
    distance = torch.where(stray, ORBIT * (0.2 + 1.1 * torch.rand(count)), ORBIT)
    return Scenes(math.tau * torch.rand(count), distance, before, after)


def draw(scenes: Scenes, frames: Tensor) -> Tensor:
    """Video in [-1, 1], as (batch, RGB, frame, y, x), for frames numbered (batch or 1, frame)."""
    # The swing is slowest at a chunk's edges, where the model's errors add to the motion.
    time = (frames + 0.5) / CHUNK_FRAMES
    progress = time - 0.85 * torch.sin(math.tau * time) / math.tau
    angle = scenes.angle[:, None] + SWING * progress
    distance = torch.lerp(scenes.distance[:, None], torch.tensor(ORBIT), progress.clamp(0, 1))
    pixels = torch.arange(SIDE) - (SIDE - 1) / 2
    x = pixels - (distance * angle.cos())[..., None, None]
    y = pixels[:, None] - (distance * angle.sin())[..., None, None]

    start, end = GLIDE_FRAMES
    glide = ((frames - start) / (end - start)).clamp(0, 1)[..., None]
    before, after = scenes.before, scenes.after
    shapes = torch.lerp(before.shapes[:, None], after.shapes[:, None], glide)
    colours = torch.lerp(before.colours[:, None], after.colours[:, None], glide)
    rgb = (colours @ torch.tensor(list(COLOURS.values()))).transpose(1, 2)[..., None, None]

    cover = (0.5 - _outside(x, y, shapes) / 2).clamp(0, 1)
    return torch.addcmul(torch.tensor(2 * BACKGROUND - 1), cover[:, None], 2 * (rgb - BACKGROUND))


def _outside(x: Tensor, y: Tensor, shapes: Tensor) -> Tensor:
    """How many pixels each point lies outside a mixture of shapes."""
    distances = {
        "ball": (x**2 + y**2).sqrt() - 14,
        "square": torch.maximum(x.abs(), y.abs()) - 14.5,
        "triangle": torch.maximum(0.866 * x.abs() - 0.5 * (y - 4), y - 4) - 10.5,
    }
    total = torch.zeros_like(distances["ball"])
    for name, weight in zip(SHAPES, shapes.unbind(-1), strict=True):
        total.addcmul_(distances[name], weight[..., None, None])
    return total
