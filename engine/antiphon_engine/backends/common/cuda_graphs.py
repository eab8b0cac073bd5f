"""Captures a step of torch's as a CUDA graph, which replays it with no Python."""

import warnings
from collections.abc import Callable

import torch

Replay = Callable[[], torch.Tensor]


class GraphRecorder:
    """This captures CUDA graphs that share memory, so a result lasts only until the next replay."""

    def __init__(self) -> None:
        self._memory, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def __call__(self, run: Replay) -> Replay:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            run()  # libraries set themselves up on first use, which cannot be captured
            _require_no_waits(run)
            # By default, another thread's use of the card would end the capture.
            with torch.cuda.graph(graph, self._memory, self._stream, "thread_local"):
                result = run()

        def replay() -> torch.Tensor:
            graph.replay()
            return result

        return replay


def _require_no_waits(run: Replay) -> None:
    """Raises if the step waits for the card. A capture that fails leaves torch half within it."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        run()
    finally:
        torch.cuda.set_sync_debug_mode(before)
