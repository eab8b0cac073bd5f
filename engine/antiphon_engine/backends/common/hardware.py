"""Fits an engine to its hardware: the preset, calls, history, precision and CUDA graphs."""

import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import psutil
import torch

from antiphon_engine.backends.common import nvidia
from antiphon_engine.backends.onnx.runtime import THREADS
from antiphon_engine.interfaces import LARGE_MODEL_WEIGHTS
from antiphon_protocol import limits
from antiphon_protocol.process.options import ModelOptions

_Options = TypeVar("_Options", bound=ModelOptions)
# A card has less than its name says: a T4 about 14.6 GiB, an L4 22, and an H100 79.
_LEAST_GPU_GIB = {"80gb": 75, "24gb": 21, "16gb": 14.4, "12gb": 10.5, "8gb": 7.2}
# Of memory, for the cpu preset in int8 and in float32: its weights, and its calls' caches.
_LEAST_INT8_GIB, _LEAST_PLAIN_GIB = 9, 22
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_FIRST_GPU = (None, "cuda", "cuda:0", "balanced")
_LEAST_HISTORY_TOKENS = 1_024
_MOST_HISTORY_TOKENS = {"cpu": 6_144, "cuda": 16_384}  # attention's cost grows with the context
_CACHES_SHARE = 0.25  # of the machine's memory, for the histories of all calls on the CPU
# On a GPU. A call's cache also holds its instructions, its newest picture and the reply.
_USUAL_GPU_HISTORY_TOKENS, _OTHER_CALL_TOKENS = 4_096, 1_024
_MOST_GPU_CALLS = 64
# Of what the weights leave, this is kept from the cache, for passes, speech and graphs.
_WORKING_SHARE, _MOST_WORKING_BYTES = 0.4, 8 << 30
DIFFUSION_WORKING_BYTES = 8 << 30


def with_preset(options: _Options, engines: int = 1) -> _Options:
    if options.preset != "auto":
        return options
    fields = msgspec.structs.asdict(options)
    fields["preset"] = _fitting_preset(options, engines)
    return type(options)(**fields)


def cuda_obstacle() -> str | None:
    """Says why torch cannot use this machine's NVIDIA card. It is None if it can, or with none."""
    if torch.cuda.is_available():
        return None
    try:
        found = nvidia.cards()
    except nvidia.DriverError as error:
        return f"{error}; mend the driver, or restart if it has just been updated"
    if not found:
        return None
    if not torch.version.cuda:
        return (
            f"torch {torch.__version__} has no CUDA, for the {found[0].name}; install one that has"
        )
    if cause := found[0].obstacle(int(torch.version.cuda.partition(".")[0])):
        return cause
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"CUDA_VISIBLE_DEVICES is {visible!r}, which names no card that torch can open"
    return f"torch cannot open the {found[0].name}; in a container, pass it in with --gpus all"


def is_parallel(device: str) -> bool:
    """Says whether a batch costs a device little more than one, so that all work is batched."""
    return device != "cpu"


def capacity(options: ModelOptions, weights: int = 0, cache_tokens: int | None = None) -> int:
    """Estimates how many calls an engine holds. One too many slows every other, so it errs low."""
    if options.engine_sessions:
        return options.engine_sessions
    if cache_tokens:
        return max(1, min(_MOST_GPU_CALLS, cache_tokens // _call_tokens(options)))
    if options.remote_url or (options.device != "cpu" and torch.cuda.is_available()):
        return limits.CALLS
    is_large = weights > LARGE_MODEL_WEIGHTS
    each = limits.LARGE_MODEL_CALLS_A_CORE if is_large else limits.CALLS_A_CORE
    return min(limits.CALLS, int(each * THREADS))


def calls_in_memory(history_bytes: int, weights: int) -> int:
    """Returns how many calls' histories fit. A large model's tools take a second cache."""
    each = history_bytes * (1.5 if weights > LARGE_MODEL_WEIGHTS else 1)
    return min(limits.CALLS, int(memory_bytes() * _CACHES_SHARE / each))


def memory_bytes() -> int:
    """Returns the machine's memory, or a container's limit if that is less."""
    limits_found = (
        file.read_text().strip() for file in map(Path, _CONTAINER_LIMITS) if file.exists()
    )
    return min([psutil.virtual_memory().total, *map(int, filter(str.isdigit, limits_found))])


def require_memory(needed: float, device: str) -> None:
    """Refuses weights that cannot fit, since the system would end the process with no word."""
    free = free_bytes(torch.device(device))
    if needed > (free := free if device == "cuda" else min(free, memory_bytes())):
        raise ValueError(
            f"its weights need {needed / 2**30:.1f} GiB of memory on the {device}, and "
            f"{free / 2**30:.1f} GiB is free; choose a smaller one, or --preset small"
        )


def history_tokens(options: ModelOptions, config: Any, window: int, device: str) -> int:
    """Returns how much history a call keeps: all there is room for, as a summary loses detail."""
    if options.history_tokens:
        return options.history_tokens
    most = _MOST_HISTORY_TOKENS[device]
    if device == "cpu":
        # A large model admits fewer calls than this, but a call with tools may have two caches.
        share = memory_bytes() * _CACHES_SHARE / capacity(options)
        most = min(most, max(_LEAST_HISTORY_TOKENS, int(share / cache_bytes_a_token(config))))
    return min(most, window * 3 // 4)


def usual_cache_tokens(options: ModelOptions) -> int:
    return capacity(options) * _call_tokens(options)


def _call_tokens(options: ModelOptions) -> int:
    return (options.history_tokens or _USUAL_GPU_HISTORY_TOKENS) + _OTHER_CALL_TOKENS


def history_in_cache(options: ModelOptions, most: int, cache_tokens: int) -> int:
    """Shortens a history so that all the calls that are admitted fit a GPU's cache together."""
    if options.history_tokens:
        return most
    share = cache_tokens // capacity(options, cache_tokens=cache_tokens) - _OTHER_CALL_TOKENS
    return min(most, max(_LEAST_HISTORY_TOKENS, share))


def cache_room(options: ModelOptions, device: torch.device) -> int:
    """Returns the bytes that keys and values may take, now that the weights have loaded."""
    free = free_bytes(device)
    if device.type != "cuda":
        return int(free * (1 - _WORKING_SHARE))
    if draws_on_first_gpu(options):
        free -= min(DIFFUSION_WORKING_BYTES, free // 2)
    return int(free - min(free * _WORKING_SHARE, _MOST_WORKING_BYTES))


def draws_on_first_gpu(options: ModelOptions) -> bool:
    return bool(options.diffusion) and options.diffusion_device in _FIRST_GPU


def placement(device: str) -> dict[str, Any]:
    """Has transformers read weights straight to a GPU, as the host may have less memory than it."""
    return {"device_map": device} if device == "cuda" else {}


def describe(device: str) -> str:
    if device == "cuda":
        card = torch.cuda.get_device_properties(0)
        return f"the {card.name}, with {card.total_memory / 2**30:.1f} GiB"
    return f"the CPU, with {THREADS} thread(s) and {memory_bytes() / 2**30:.1f} GiB"


def half_precision(config: Any) -> torch.dtype:
    """Picks bfloat16, if it runs, for weights not saved in float16, which they may overflow."""
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native and config.dtype != torch.float16 else torch.float16


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return min(free, int(total * _gpu_share()) - torch.cuda.memory_reserved())


def _gpu_share() -> float:
    """Returns the part of its card that this engine may use, which Ray may have divided."""
    return torch.cuda.get_per_process_memory_fraction() if torch.cuda.is_initialized() else 1.0


def cache_bytes_a_token(config: Any) -> int:
    """Sizes a token's keys and values in float32. A model with no attention counts as one head."""
    heads = getattr(config, "num_attention_heads", 1)
    width = getattr(config, "head_dim", None) or getattr(config, "hidden_size", 1) // heads
    shared = getattr(config, "num_key_value_heads", None) or heads
    return int(2 * 4 * getattr(config, "num_hidden_layers", 1) * shared * width)


def _fitting_preset(options: ModelOptions, engines: int) -> str:
    """Goes by all the memory and not what is free, or a restart could bring other models."""
    if options.device == "cpu" or not torch.cuda.is_available():
        least = _LEAST_PLAIN_GIB if options.plain else _LEAST_INT8_GIB
        return "cpu" if memory_bytes() / engines / 2**30 >= least else "small"
    if draws_on_first_gpu(options):  # a pipeline may need most of the GPU that it shares
        return "small"
    gib = torch.cuda.get_device_properties(0).total_memory * _gpu_share() / 2**30
    return next((name for name, least in _LEAST_GPU_GIB.items() if gib >= least), "small")
