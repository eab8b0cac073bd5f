"""Names the array types, and compares sequences of tokens, words or characters."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]  # frames, rows, columns, RGB


def shared_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    differences = (
        at for at, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1]
    )
    return next(differences, min(len(first), len(second)))


def partial_mark(text: str, marks: Iterable[str]) -> int:
    """Returns how many characters at the end of `text` may be the start of one of `marks`."""
    sizes = (size for mark in marks for size in range(len(mark)) if text.endswith(mark[:size]))
    return max(sizes, default=0)


def is_looping(tokens: Sequence[int], *, repeats: int, span: int) -> bool:
    """Returns whether the end is one run said `repeats` times or more, over `span` or more."""
    for period in range(1, min(len(tokens) // repeats, 64) + 1):
        length = max(period * repeats, span)
        if length <= len(tokens) and tokens[-length:-period] == tokens[period - length :]:
            return True
    return False
