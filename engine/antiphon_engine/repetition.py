"""Small models sometimes say one thing over and over, and would never stop."""

from collections.abc import Sequence


def is_looping(tokens: Sequence[int], *, repeats: int, span: int) -> bool:
    """Whether the end is one run said `repeats` times or more, over at least `span` tokens."""
    for period in range(1, min(len(tokens) // repeats, 64) + 1):
        length = max(period * repeats, span)
        if length <= len(tokens) and tokens[-length:-period] == tokens[period - length :]:
            return True
    return False
