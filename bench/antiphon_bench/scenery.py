"""Draws camera frames for a run that is given no video."""

import io

import numpy as np
from PIL import Image, ImageDraw

_PLACES, _STILLS = 12, 6


def scenes() -> list[list[bytes]]:
    """Draws a ball in each of some places, each as some JPEGs that differ only by noise."""
    chance, result = np.random.default_rng(0), []
    for place in range(_PLACES):
        image = Image.linear_gradient("L").resize((640, 480)).convert("RGB")
        ImageDraw.Draw(image).circle((70 + 45 * place, 300), 60, fill="orange")
        noisy = np.asarray(image) + chance.normal(0, 4, (_STILLS, 480, 640, 3))
        pictures = map(Image.fromarray, noisy.clip(0, 255).astype(np.uint8))
        result.append([_jpeg(picture) for picture in pictures])
    return result


def _jpeg(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
