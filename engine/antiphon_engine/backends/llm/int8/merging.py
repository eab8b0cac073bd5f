"""Lets patches that look alike go through a vision tower as one.

The idea is token merging's (Bolya and others, 2023), done once and undone at the end, so that the
language model gets as many rows as ever. What stands out from its scene stays a patch of its own.
"""

import math
from collections.abc import Callable

import torch

from antiphon_engine.arrays import Floats

_KEPT_SHARE = 9 / 16


def merge(patches: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
    """Fewer rows for a square of patches, and what turns their outputs back into the square's."""
    rows = torch.from_numpy(patches)
    count, side = len(rows), math.isqrt(len(rows))
    group = torch.arange(count)
    anchors = group.view(side, side)[::2, ::2].flatten()
    others = group[~torch.isin(group, anchors)]
    directions = torch.nn.functional.normalize(rows, dim=1)
    likeness, nearest = (directions[others] @ directions[anchors].T).max(dim=1)
    alike = likeness.topk(count - round(count * _KEPT_SHARE)).indices
    group[others[alike]] = anchors[nearest[alike]]
    _, group, sizes = group.unique(return_inverse=True, return_counts=True)
    means = torch.zeros(len(sizes), rows.shape[1]).index_add_(0, group, rows) / sizes[:, None]

    def unmerge(outputs: Floats) -> Floats:
        whole: Floats = (rows + (torch.from_numpy(outputs) - means)[group]).numpy()
        return whole

    return means.numpy(), unmerge
