"""Times Whisper's tokens by its alignment heads' cross-attention and dynamic time warping."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from antiphon_engine.interfaces import HEARING_RATE
from antiphon_engine.util import Floats
from antiphon_protocol.link import TimedText

FRAME_SAMPLES = 320
_TOKENS_A_STEP = 16
_MEDIAN_FRAMES = 7
_PAUSE_FRAMES = 8  # longer than the closure of a stop consonant
_LONGEST_CHARACTER = 4  # in bytes, and so in tokens


def alignment_heads(model: Any) -> list[tuple[int, int]]:
    """Returns the layer and the index of each head whose attention follows the speech."""
    layers, count = model.config.decoder_layers, model.config.decoder_attention_heads
    named = getattr(model.generation_config, "alignment_heads", None) or []
    # A distilled model may still name the heads of its teacher's deeper decoder.
    if named and all(layer < layers and head < count for layer, head in named):
        return [(layer, head) for layer, head in named]
    return [(layer, head) for layer in range(layers // 2, layers) for head in range(count)]


def token_edges(
    cross_attention: Callable[[list[int]], Floats], tokens: list[int], samples: int
) -> Generator[None, Any, list[int]]:
    """Reads the tokens in steps, and returns the frame at which the token after each begins."""
    frames, parts = max(1, samples // FRAME_SAMPLES), []
    for at in range(0, len(tokens), _TOKENS_A_STEP):
        yield None
        parts.append(cross_attention(tokens[at : at + _TOKENS_A_STEP])[..., :frames])
    match = np.zeros((len(tokens), frames))
    for head in zip(*parts, strict=True):
        yield None
        weights = np.concatenate(head)
        scores = (weights - weights.mean(axis=0)) / np.maximum(weights.std(axis=0), 1e-12)
        padded = np.pad(scores, [(0, 0), (_MEDIAN_FRAMES // 2,) * 2], mode="reflect")
        windows = sliding_window_view(padded, _MEDIAN_FRAMES, axis=1)
        match += np.sort(windows)[..., _MEDIAN_FRAMES // 2]
    return _warp(-match)


def _warp(costs: NDArray[np.float64]) -> list[int]:
    """Returns the column at which the cheapest path from corner to corner enters each row."""
    rows, columns = costs.shape
    totals = np.full((rows + 1, columns + 1), np.inf)
    totals[0, 0] = 0
    for row, own in enumerate(costs):
        # A path enters a row once and then runs along it, so a running minimum fills the row.
        entering, along = np.minimum(totals[row, 1:], totals[row, :-1]), own.cumsum()
        totals[row + 1, 1:] = along + np.minimum.accumulate(entering - along + own)
    entries, row, column = [0] * rows, rows, columns
    while row > 1:
        entries[row - 1] = column - 1
        moves = (row - 1, column - 1), (row - 1, column), (row, column - 1)
        row, column = min(moves, key=totals.__getitem__)
    return entries


def timed_tokens(
    tokenizer: Any, tokens: list[int], edges: Sequence[int], audio: Floats
) -> list[TimedText]:
    """Returns each token's text and time. Tokens that share a character are joined."""
    audible, timed, first = _audible(audio), [], 0
    for after in range(1, len(tokens) + 1):
        text = tokenizer.decode(tokens[first:after], clean_up_tokenization_spaces=False)
        if text.endswith("\ufffd") and after - first < _LONGEST_CHARACTER:
            continue
        start, end = _without_pauses(audible, edges[first], edges[after])
        timed.append(TimedText(text, *(at * FRAME_SAMPLES / HEARING_RATE for at in (start, end))))
        first = after
    return timed


def _audible(audio: Floats) -> NDArray[np.bool_]:
    """Marks the frames that are within 40 dB of the loudest, and 6 dB above the quietest tenth."""
    whole = np.pad(audio, (0, FRAME_SAMPLES - len(audio) % FRAME_SAMPLES))
    powers = whole.reshape(-1, FRAME_SAMPLES).var(axis=1)
    return np.asarray(powers > max(powers.max() / 10_000, np.quantile(powers, 0.1) * 4))


def _without_pauses(audible: NDArray[np.bool_], start: int, end: int) -> tuple[int, int]:
    """Narrows a span to its longest sound, since warping gives every pause to some token."""
    if not len(frames := start + np.flatnonzero(audible[start:end])):
        return start, end
    longest = max(np.split(frames, np.flatnonzero(np.diff(frames) > _PAUSE_FRAMES) + 1), key=len)
    return int(longest[0]), int(longest[-1]) + 1
