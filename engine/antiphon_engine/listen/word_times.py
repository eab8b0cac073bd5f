"""Splits a transcript into words, and times them by a recogniser's own tokens or words.

The two may differ: a transcript loses its notes on other sounds, and a server's words may have no
punctuation. So they are matched letter by letter, and letters with no match share the time between.
"""

import difflib
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from antiphon_protocol.link import TimedText

# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han are written with no spaces between words.
_UNSPACED = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def timed_words(
    text: str, pieces: Sequence[TimedText], start: float, end: float
) -> list[TimedText]:
    """Returns words that join to make `text`. The pieces' times count from `start`."""
    letters = [at for at, each in enumerate(text) if each.isalnum()]
    if not letters:
        return [TimedText(text, start, end)]
    matched = _matched([text[at] for at in letters], pieces)
    # Each letter has two edges, and those of the whole stand in for any that are not known.
    known = {0: 0.0, 2 * len(letters): end - start}
    for index, (_, since, until) in matched.items():
        known |= {2 * index: since, 2 * index + 1: until}
    places = sorted(known)
    edges = np.interp(range(2 * len(letters)), places, [known[each] for each in places])
    times = (start + np.maximum.accumulate(edges).clip(0, end - start)).tolist()

    firsts, cuts = [0], [0]
    for index in range(1, len(letters)):
        piece = [matched[each][0] if each in matched else -1 for each in (index - 1, index)]
        cut = _cut(text, letters[index - 1], letters[index], piece[0] == piece[1] != -1)
        if cut is not None:
            firsts.append(index)
            cuts.append(cut)
    spans = zip(cuts, [*cuts[1:], len(text)], firsts, [*firsts[1:], len(letters)], strict=True)
    return [
        TimedText(text[left:right], times[2 * first], times[2 * after - 1])
        for left, right, first, after in spans
    ]


def _matched(
    letters: list[str], pieces: Sequence[TimedText]
) -> dict[int, tuple[int, float, float]]:
    """Returns the piece, start and end of each letter that the pieces have too."""
    theirs, times = [], []
    for number, piece in enumerate(pieces):
        own = [each.lower() for each in piece.text if each.isalnum()]
        edges = np.linspace(piece.start, piece.end, len(own) + 1).tolist()
        theirs += own
        times += [(number, edges[at], edges[at + 1]) for at in range(len(own))]
    ours = [each.lower() for each in letters]
    if ours == theirs:
        return dict(enumerate(times))
    blocks = difflib.SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
    return {a + at: times[b + at] for a, b, size in blocks for at in range(size)}


def _cut(text: str, before: int, after: int, in_one_piece: bool) -> int | None:
    """Returns where a word ends between two letters, if one does. Marks stay with their word."""
    between = range(before + 1, after)
    opening = next((at for at in between if unicodedata.category(text[at]) in ("Ps", "Pi")), after)
    if (space := text.rfind(" ", before, opening)) >= 0:
        return space
    if (space := text.rfind(" ", before, after)) >= 0:
        return space
    is_unspaced = _UNSPACED.match(text[before]) or _UNSPACED.match(text[after])
    return opening if is_unspaced and not in_one_piece else None
