"""The calls that only mean something on a GPU."""

from collections.abc import Callable
from typing import Any

import psutil
import torch

Replay = Callable[[], torch.Tensor]


def half_precision(config: Any) -> torch.dtype:
    """Weights that were not saved in float16 may overflow it, so they get bfloat16 if it runs."""
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native and config.dtype != torch.float16 else torch.float16


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


class GraphRecorder:
    """Its graphs share their working memory, so a result lasts only until the next replay."""

    def __init__(self) -> None:
        self._memory, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def __call__(self, run: Replay) -> Replay:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            run()  # libraries set themselves up on first use, which cannot be captured
            with torch.cuda.graph(graph, self._memory, self._stream):
                result = run()

        def replay() -> torch.Tensor:
            graph.replay()
            return result

        return replay
