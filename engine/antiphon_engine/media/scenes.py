"""Tells a changed scene from a still one."""

import numpy as np
from PIL import Image

from antiphon_engine.arrays import Floats

_GRID = (80, 60)  # of a 640 by 480 frame, a cell is 8 pixels square
_LEAST_CHANGE, _SURE_CHANGE = 8, 16  # of 255, in one cell
_NOISE_PEAK = 7.5  # times the mean change: 6 deviations, which noise does not reach in any cell
_LEAST_DRIFT = 1.02  # a smaller gain moves no cell by the least change
_MOST_DRIFT = 1.25  # two thirds of a stop: a cloud or auto-exposure, but not a light switch


class Scene:
    def __init__(self, image: Image.Image) -> None:
        self._image, self._cells = image, _cells(image)
        self._luma = self._cells[..., 0]

    def differs_from(self, other: "Scene") -> bool:
        """Drifting light is no change: each new look at a doubtful scene risks a false alert."""
        if not _differ(self._cells, other._cells):
            return False
        dark, light = sorted([self, other], key=lambda scene: float(scene._luma.mean()))
        gain = min(float(np.median((light._luma + 1) / (dark._luma + 1))), _MOST_DRIFT)
        if gain < _LEAST_DRIFT:
            return True
        # Pixels are brightened, and not cells, so that highlights clip as they do in the camera.
        return _differ(_cells(dark._image.point(lambda level: level * gain)), light._cells)


def _cells(image: Image.Image) -> Floats:
    """In JPEG's own channels, since its coarse steps of colour grow nearly twofold in RGB."""
    return np.asarray(image.resize(_GRID, Image.Resampling.BOX).convert("YCbCr"), np.float32)


def _differ(before: Floats, after: Floats) -> bool:
    return any(
        change.max() > np.clip(_NOISE_PEAK * change.mean(), _LEAST_CHANGE, _SURE_CHANGE)
        for change in np.abs(after - before).transpose(2, 0, 1)
    )
