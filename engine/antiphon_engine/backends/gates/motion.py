"""Decides when a fixed camera's frame is worth a look by the vision model, and at which part.

A frame is compared with a background whose scores are known. What differs is the foreground: the
model sees a close-up of it when it is new, and seldom while it only shifts about.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from antiphon_engine.interfaces import Picture
from antiphon_engine.media.pictures import SceneSignature
from antiphon_engine.util import Floats
from antiphon_protocol.link import Question

Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the frame
_Mask = NDArray[np.bool_]
_Ask = Callable[[Picture, Question, float], Awaitable[float]]  # with a bias to take off the odds

_WHOLE: Box = (0, 0, 1, 1)
_LEAST_CHANGE, _MOST_SHADE = 10, 12  # of 255, in one cell
_MOST_GAIN = 2.0  # of automatic exposure; a light switch does more
_BLACK = np.array([0, 128, 128], np.float32)
_BLOCK = 10  # cells, over which shade is even
_FAINT = 0.2  # of the greatest change; less is a shadow or a reflection of what made that
_MARGIN, _LEAST_SIDE, _LEAST_PIXELS, _MOST_AREA = 1.3, 0.25, 96, 0.7  # of a close-up
_CLOSE_UP_BIAS = 1.7  # a thing that is there fills a close-up, so a doubtful score means less
_NEW_SCENE = 0.5  # the share of the frame
_REACH_CELLS, _STRAY_CELLS, _SIZE_RATIO, _COLOUR_CHANGE = 2, 2, 1.4, 16  # of a thing that stays
_SURE = 0.2  # above the threshold
_FIRST_REST, _LONGEST_REST = 4.0, 16.0  # seconds between looks at a thing that stays
_SETTLED_SECONDS = 20.0  # after which it is part of the background


@dataclass(frozen=True)
class ScoredView:
    score: float
    place: Box
    picture: Picture  # of that place
    seconds: float


@dataclass(frozen=True)
class _Look:
    scene: SceneSignature
    frame: Picture
    seconds: float
    answers: dict[Question, ScoredView]
    foreground: _Mask | None = None

    def shows(self, question: Question, margin: float = 0.0) -> bool:
        return self.answers[question].score >= question.threshold + margin


class MotionTracker:
    """A tracker keeps the scores of one camera, or of one region of it, up to date."""

    def __init__(self) -> None:
        self._background: _Look | None = None
        self._last: _Look | None = None
        self._rest, self._settled_at = _FIRST_REST, 0.0
        self.is_provisional = False  # the last frame had a change, and the look was put off

    async def judge(
        self, frame: Picture, questions: Sequence[Question], seconds: float, ask: _Ask
    ) -> dict[Question, ScoredView]:
        now, self.is_provisional = _Look(SceneSignature(frame.image), frame, seconds, {}), False
        known = [each for each in questions if self._last and each in self._last.answers]
        look = await self._follow(now, known, ask) if known else now
        if new := [each for each in questions if each not in known]:
            kept = replace(now, answers={each: look.answers[each] for each in known})
            look = self._background = await _look(kept, _WHOLE, new, ask)
        self._last = look
        return look.answers

    async def _follow(self, now: _Look, questions: list[Question], ask: _Ask) -> _Look:
        last, ground = self._last, self._background
        assert last and ground
        if not (foreground := _changed(now, ground)).any():
            return ground
        if last is not ground and not _changed(now, last).any():
            return last
        is_same = _is_same(last, ground, now.scene.cells, foreground, questions)
        if is_same and abs(now.seconds - last.seconds) < self._rest:
            self.is_provisional = True
            return last
        if not is_same and last is not ground and now.seconds - self._settled_at > _SETTLED_SECONDS:
            ground = self._background = replace(last, foreground=None)
            foreground = _changed(now, ground)

        # What is in the background may have gone, but only if something moved where it was.
        moved = _around(foreground)
        present = {each: ground.answers[each].place for each in questions if ground.shows(each)}
        touched = [each for each, place in present.items() if _overlap(place, moved)]
        wide = _close_up([moved, *(present[each] for each in touched)], now.frame)
        boxes = dict.fromkeys(touched, wide)
        boxes |= {each: _close_up([moved], now.frame) for each in questions if each not in present}
        look = replace(now, answers=ground.answers, foreground=foreground)
        for box in dict.fromkeys(boxes.values()):
            look = await _look(look, box, [each for each in boxes if boxes[each] == box], ask)

        self._rest = min(2 * self._rest, _LONGEST_REST) if is_same else _FIRST_REST
        self._settled_at = self._settled_at if is_same else now.seconds
        if foreground.mean() > _NEW_SCENE or not all(map(look.shows, touched)):
            look = self._background = replace(look, foreground=None)
        return look


async def _look(look: _Look, box: Box, questions: list[Question], ask: _Ask) -> _Look:
    picture, bias = cropped(look.frame, box), 1.0 if box == _WHOLE else _CLOSE_UP_BIAS
    found = {
        q: ScoredView(await ask(picture, q, bias), box, picture, look.seconds) for q in questions
    }
    return replace(look, answers=look.answers | found)


def cropped(frame: Picture, box: Box) -> Picture:
    if box == _WHOLE:
        return frame
    left, top, right, bottom = np.multiply(box, frame.image.size * 2).astype(int).tolist()
    return Picture(frame.image.crop((left, top, max(right, left + 1), max(bottom, top + 1))))


def _changed(now: _Look, before: _Look) -> _Mask:
    """Find the cells whose change is not from exposure, soft shade or the camera's tremor."""
    new, old = now.scene.cells.copy(), before.scene.cells.copy()
    gain = float(np.median((new[..., 0] + 1) / (old[..., 0] + 1)))
    if 1 / _MOST_GAIN < gain < _MOST_GAIN:
        old = np.minimum((old - _BLACK) * gain + _BLACK, 255)
        new[..., 0] = np.minimum(new[..., 0], 255 * gain)  # as the old highlights were clipped
    old += np.clip(_smoothed(new - old), -_MOST_SHADE, _MOST_SHADE)
    # A tremor brings new things into the outermost cells.
    changes = np.pad(np.maximum(_beyond(new, old), _beyond(old, new))[1:-1, 1:-1], 1)
    changed = changes > max(_LEAST_CHANGE, _FAINT * changes.max())
    has_neighbour: _Mask = _windows(changed, 1).sum(axis=(-2, -1)) > 1
    return changed & has_neighbour


def _beyond(cells: Floats, others: Floats) -> Floats:
    """Say how far each cell is outside the range of the others within one cell of its place."""
    near = _windows(others, 1, "edge")
    above, below = cells - near.max(axis=(-2, -1)), near.min(axis=(-2, -1)) - cells
    beyond: Floats = np.maximum(above, below).max(axis=2)
    return beyond


def _windows(
    cells: NDArray[Any], reach: int, mode: Literal["constant", "edge"] = "constant"
) -> NDArray[Any]:
    margins = [(reach, reach)] * 2 + [(0, 0)] * (cells.ndim - 2)
    return sliding_window_view(np.pad(cells, margins, mode), (2 * reach + 1,) * 2, (0, 1))


def _smoothed(cells: Floats) -> Floats:
    """Give each cell the median of its block."""
    rows, columns, _ = cells.shape
    blocks = cells.reshape(rows // _BLOCK, _BLOCK, columns // _BLOCK, _BLOCK, 3)
    medians: Floats = np.median(blocks, axis=(1, 3)).repeat(_BLOCK, 0).repeat(_BLOCK, 1)
    return medians


def _is_same(
    last: _Look, ground: _Look, cells: Floats, foreground: _Mask, questions: list[Question]
) -> bool:
    """Say whether the foreground is only more of what the last look was at."""
    if last.foreground is None or not last.foreground.any():
        return False
    ratio = foreground.sum() / last.foreground.sum()
    # Once the foreground holds all that is waited for, only its going could matter.
    if all(last.shows(q, _SURE) and not (ground.shows(q) or q.wants_no) for q in questions):
        return bool(ratio > 1 / _SIZE_RATIO**2 and foreground.mean() <= _NEW_SCENE)
    near = _windows(last.foreground, _REACH_CELLS).any(axis=(-2, -1))
    colour = cells[foreground].mean(axis=0) - last.scene.cells[last.foreground].mean(axis=0)
    is_alike = 1 / _SIZE_RATIO < ratio < _SIZE_RATIO and np.abs(colour).max() < _COLOUR_CHANGE
    return bool(is_alike and (foreground & ~near).sum() <= _STRAY_CELLS)


def _around(mask: _Mask) -> Box:
    (rows, columns), (height, width) = np.nonzero(mask), mask.shape
    if not len(rows):
        return _WHOLE
    left, right = columns.min() / width, (columns.max() + 1) / width
    return left, rows.min() / height, right, (rows.max() + 1) / height


def _overlap(one: Box, other: Box) -> bool:
    return all(one[at] < other[at + 2] and other[at] < one[at + 2] for at in (0, 1))


def _close_up(boxes: list[Box], frame: Picture) -> Box:
    """Return a square around the boxes, with some of their surroundings, as far as it fits."""
    low, high, size = np.min(boxes, axis=0)[:2], np.max(boxes, axis=0)[2:], frame.image.size
    side = max(_MARGIN * ((high - low) * size).max(), _LEAST_SIDE * min(size), _LEAST_PIXELS)
    shares = np.minimum(side / np.array(size), 1)
    left, top = np.clip((low + high - shares) / 2, 0, 1 - shares)
    return _WHOLE if shares.prod() > _MOST_AREA else (left, top, left + shares[0], top + shares[1])
