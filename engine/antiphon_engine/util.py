"""How far two sequences agree: tokens, words or characters."""

from collections.abc import Iterable, Sequence


def shared_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    differences = (
        at for at, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1]
    )
    return next(differences, min(len(first), len(second)))


def partial_mark(text: str, marks: Iterable[str]) -> int:
    """How many characters at the end of `text` may be the start of one of `marks`."""
    sizes = (size for mark in marks for size in range(len(mark)) if text.endswith(mark[:size]))
    return max(sizes, default=0)
