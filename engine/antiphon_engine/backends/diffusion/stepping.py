"""Runs any pipeline's own call as the scheduler's steps, by pausing it before its modules run."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from typing import Any, TypeVar

import torch

from antiphon_engine.backends.onnx.runtime import torch_thread
from antiphon_engine.scheduling.lockstep import lockstep
from antiphon_engine.scheduling.scheduler import JobControl, Scheduler

_T = TypeVar("_T")

_STEP_SECONDS = 0.02  # a pass that takes longer is cut between its blocks
_STEP_LIMIT = 300.0


class Stepper:
    """This runs one call at a time, as a pipeline's scheduler, caches and adapters hold state."""

    def __init__(self, pipeline: Any, scheduler: Scheduler, device: str) -> None:
        self._pipeline, self._scheduler, self._device = pipeline, scheduler, device
        # It lasts, since torch keeps its thread pool and its kernels' plans by thread.
        self._thread = torch_thread("diffusion")
        self._turn = asyncio.Lock()
        self._end_step: Callable[[None], None] | None = None
        self._step_began = 0.0
        for part in pipeline.components.values():
            if isinstance(part, torch.nn.Module):
                part.register_forward_pre_hook(self._pause)
                # Other processes wait on a pass that is split, so it must run to its end.
                for block in () if getattr(part, "_parallel_config", None) else _blocks(part):
                    block.register_forward_pre_hook(self._pause_if_long)

    async def run(self, call: Callable[[], _T], control: JobControl) -> _T:
        results = []

        def paused_call(end_step: Callable[[None], None]) -> None:
            self._end_step, self._step_began = end_step, time.monotonic()
            try:
                with torch.no_grad():
                    results.append(call())
            finally:
                self._end_step = None
                self._pipeline.maybe_free_model_hooks()  # a call that was cut off has not

        steps = lockstep(paused_call, self._thread)
        stream: AsyncGenerator[None] = self._scheduler.stream(
            steps, control, self._device, _STEP_LIMIT
        )
        # The worker closes a cancelled call before it begins another.
        async with self._turn, aclosing(stream):
            await anext(stream, None)
        return results[0]

    def _pause(self, *_: Any) -> None:
        if self._end_step:
            self._finish_queued()
            self._end_step(None)
            self._step_began = time.monotonic()

    def _pause_if_long(self, *_: Any) -> None:
        self._finish_queued()
        if time.monotonic() - self._step_began > _STEP_SECONDS:
            self._pause()

    def _finish_queued(self) -> None:
        """A GPU is given seconds of work in milliseconds, which the clock alone would not show."""
        if self._device.startswith("cuda"):
            torch.cuda.synchronize(self._device)


def _blocks(part: torch.nn.Module) -> Iterator[torch.nn.Module]:
    for module in part.modules():
        if isinstance(module, torch.nn.ModuleList):
            yield from (each for each in module if each is not None and any(each.children()))
