"""Finds the family of a pipeline that makes video in chunks: a module here with a `FAMILY`."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from PIL.Image import Image

Arguments = dict[str, Any]  # for the pipeline's call


class ChunkGenerator(Protocol):
    """This makes one video. It has the pipeline to itself for a chunk, pausing between passes."""

    def chunk(self, blend: Mapping[str, float]) -> torch.Tensor:
        """Returns the next frames, as [frame, RGB, row, column] from 0 to 1."""


@dataclass(frozen=True)
class Family:
    pipelines: tuple[str, ...]  # their class names
    chunk_frames: Callable[[Any], int]
    side_multiple: Callable[[Any], int]
    chunk_generator: Callable[[Any, Arguments, Image | None], ChunkGenerator]


def family_of(pipeline: Any) -> Family | None:
    modules = pkgutil.iter_modules(__path__, f"{__name__}.")
    families = (importlib.import_module(each.name).FAMILY for each in modules)
    return next((each for each in families if type(pipeline).__name__ in each.pipelines), None)
