"""Finds the preset, and the number of calls, that suit this engine's hardware."""

from typing import TypeVar

import msgspec
import torch

from antiphon_engine.backends.runtime import THREADS
from antiphon_protocol import limits
from antiphon_protocol.options import ModelOptions

_Options = TypeVar("_Options", bound=ModelOptions)
# A card has less than its name says: an L4 about 22 GiB, and an H100 about 79.
_LEAST_GIB = {"80gb": 75, "24gb": 21}
_FIRST_GPU = (None, "cuda", "cuda:0", "balanced")


def with_preset(options: _Options) -> _Options:
    if options.preset != "auto":
        return options
    fields = msgspec.structs.asdict(options)
    fields["preset"] = _find(options)
    return type(options)(**fields)


def capacity(options: ModelOptions) -> int:
    """One call too many slows every other, so the default errs low."""
    if options.engine_sessions:
        return options.engine_sessions
    if options.remote_url or (options.device != "cpu" and torch.cuda.is_available()):
        return limits.CALLS
    return min(limits.CALLS, int(limits.CALLS_A_CORE * THREADS))


def draws_on_first_gpu(options: ModelOptions) -> bool:
    return bool(options.diffusion) and options.diffusion_device in _FIRST_GPU


def _find(options: ModelOptions) -> str:
    # A pipeline may need most of the GPU that it shares.
    if options.device == "cpu" or draws_on_first_gpu(options) or not torch.cuda.is_available():
        return "cpu"
    # Not what is free at the moment, or a restart could bring other models.
    gib = torch.cuda.get_device_properties(0).total_memory / 2**30
    return next((name for name, least in _LEAST_GIB.items() if gib >= least), "cpu")
