"""Recovers from a step that runs out of memory."""

import gc
import logging
import traceback

import torch

from antiphon_protocol.errors import ErrorCode, RequestError

_log = logging.getLogger(__name__)
# Only torch's own CUDA allocator has an exception class for it.
_SIGNS = ("CUDA error: out of memory", "_STATUS_ALLOC_FAILED", "DefaultCPUAllocator")


def is_shortage(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS)
    )


def recover(error: Exception, device: str) -> Exception:
    """Frees what a step held when it ran out, and returns the error that its job ends with."""
    if not is_shortage(error):
        return error
    _log.warning("Out of memory on %s: %s", device, str(error).partition("\n")[0])
    traceback.clear_frames(error.__traceback__)  # they hold the step's tensors
    gc.collect()
    torch.cuda.empty_cache()
    return RequestError(
        ErrorCode.ENGINE_ERROR,
        f"The engine ran out of memory on {device}. Try again, or with a smaller request.",
    )
