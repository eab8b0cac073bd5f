"""Scores, with Silero VAD, how likely it is that each 32 ms of audio is speech."""

import importlib.metadata
from collections.abc import Callable
from typing import Any

import numpy as np

from antiphon_engine.backends.onnx.runtime import open_graph
from antiphon_engine.interfaces import HEARING_RATE
from antiphon_engine.util import Floats

_OVERLAP = 64  # samples of the previous window that the network wants again


class Silero:
    def __init__(self) -> None:
        # Importing the package would hold torch to one thread, so take only its file.
        package = importlib.metadata.distribution("silero-vad")
        file = package.locate_file("silero_vad/data/silero_vad.onnx")
        with open(str(file), "rb") as model:
            self._graph = open_graph(model.read(), threads=1)

    def open(self) -> Callable[[Floats], float]:
        feed: dict[str, Any] = {
            "input": np.zeros((1, _OVERLAP), np.float32),
            "state": np.zeros((2, 1, 128), np.float32),
            "sr": np.array(HEARING_RATE, np.int64),
        }

        def score(window: Floats) -> float:
            feed["input"] = np.concatenate([feed["input"][:, -_OVERLAP:], window[None]], axis=1)
            probability, feed["state"] = self._graph.run(None, feed)
            return float(probability[0, 0])

        return score
