"""Eight-bit weights that lose little and that every CPU multiplies exactly."""

import math

import torch

ROTATION_BLOCK = 32


def rotation(width: int) -> torch.Tensor:
    """An orthogonal Hadamard matrix whose size divides `width`.

    Turning the activations and the weights by it leaves their product unchanged, and spreads
    each outlier over a block, so that the outlier no longer sets the scale for its whole row.
    """
    matrix = torch.ones(1, 1)
    while len(matrix) < math.gcd(width, ROTATION_BLOCK):
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(len(matrix))


def quantise(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The int8 form of a [outputs, inputs] matrix, and a scale for each output.

    Without VNNI, x86 adds the products of two neighbouring weights in 16 bits, and saturates
    if the two sum to more than 128. Bounding that sum costs half a bit, not a whole one.
    """
    pairs = weight[:, :-1:2] + weight[:, 1::2]
    reach = torch.maximum(weight.abs().amax(dim=1), pairs.abs().amax(dim=1))
    scales = reach.clamp(min=1e-12) / 127
    return (weight / scales[:, None]).round().to(torch.int8), scales
