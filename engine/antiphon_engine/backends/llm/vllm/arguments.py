"""This module turns our options into vLLM's engine arguments."""

import json
import math
from pathlib import Path
from typing import Any

import torch

from antiphon_engine.backends.common.hardware import (
    DIFFUSION_WORKING_BYTES,
    draws_on_first_gpu,
    free_bytes,
)
from antiphon_engine.backends.common.hub import adapter_folder
from antiphon_engine.backends.common.load_errors import json_object
from antiphon_engine.media.pictures import LONGEST_SIDE
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import ModelOptions

JOBS = ("reply", "gate")
_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)  # that vLLM has kernels for
_LARGEST_SHARE = 0.9
# The other models' weights are on the GPU by now. This is for what they allocate as they run.
_SPEECH_ROOM = 2 << 30
_OWN_ROOM = 4 << 30  # beside its weights: its process, its graphs, and a few calls' caches
_TILING_MODELS = ("idefics3", "smolvlm")
_ANY_SIZE_MODELS = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")


def adapters(entries: list[str]) -> dict[str, Path]:
    """Return the folder of each LoRA adapter, by its job or by the name that requests give."""
    names: dict[str, str] = {}
    for entry in entries:
        key, _, name = ("", "", entry) if Path(entry).is_dir() else entry.partition("=")
        key, name = (key, name) if name else ("", entry)
        for each in [key] if key else JOBS:
            if each in names:
                which = f"the {each}" if each in JOBS else f"the name {each!r}"
                raise CommandError(f"--lora gives two adapters for {which}; vLLM applies one.")
            names[each] = name
    return {key: _folder(name) for key, name in names.items()}


def engine_arguments(
    options: ModelOptions, model_type: str, loras: set[Path], *, sees: bool
) -> dict[str, Any]:
    own = json_object(options.vllm_args, "--vllm-args")
    own = {key.lstrip("-").replace("-", "_"): value for key, value in own.items()}
    ours: dict[str, Any] = {
        "model": options.model,
        "trust_remote_code": options.trust_remote_code,
        "tensor_parallel_size": options.tensor_parallel_size or 1,
        "pipeline_parallel_size": options.pipeline_parallel_size or 1,
        "gpu_memory_utilization": options.gpu_memory_utilization,
        "max_model_len": -1,  # as much of the model's window as fits
        "scheduling_policy": "priority",
        "disable_log_stats": True,
    }
    if sees:
        # vLLM sets memory aside for the largest input of each kind that it may be sent.
        largest = {"width": LONGEST_SIDE, "height": LONGEST_SIDE}
        ours["limit_mm_per_prompt"] = {"image": largest, "video": 0, "audio": 0}
    if model_type in _ANY_SIZE_MODELS:  # whose budget of tokens for pictures goes by this alone
        ours["mm_processor_kwargs"] = {"max_pixels": LONGEST_SIDE**2}
    if model_type in _TILING_MODELS:
        ours["mm_processor_kwargs"] = {"do_image_splitting": False}
    if loras:
        rank = max(map(_rank, loras))
        ours |= {"enable_lora": True, "max_loras": len(loras), "max_lora_rank": rank}
    arguments = ours | own
    if arguments["gpu_memory_utilization"] is None and torch.cuda.is_available():
        free, total = free_bytes(torch.device("cuda")), torch.cuda.mem_get_info()[1]
        arguments["gpu_memory_utilization"] = _share(free, total, _room(options))
    return arguments


def shortage(options: ModelOptions, weight_bytes: int) -> str | None:
    """Say why vLLM would not fit the GPU beside the models that have loaded, if it would not."""
    free, needed = free_bytes(torch.device("cuda")), weight_bytes + _OWN_ROOM + _room(options)
    if needed <= free:
        return None
    return f"it needs {needed / 2**30:.1f} GiB of the GPU, and {free / 2**30:.1f} GiB is free"


def _room(options: ModelOptions) -> int:
    return _SPEECH_ROOM + (DIFFUSION_WORKING_BYTES if draws_on_first_gpu(options) else 0)


def _share(free: int, total: int, room: int) -> float:
    share = min(math.floor(100 * (free - room) / total) / 100, _LARGEST_SHARE)
    if share <= 0:
        raise CommandError(
            f"The GPU has {free / 2**30:.1f} GiB free, which is too little for vLLM."
        )
    return share


def _folder(name: str) -> Path:
    try:
        return adapter_folder(name).resolve()
    except (OSError, ValueError):
        raise CommandError(f"--lora {name} is neither a folder nor on the hub.") from None


def _rank(folder: Path) -> int:
    try:
        config = json.loads((folder / "adapter_config.json").read_bytes())
        rank = max([config["r"], *(config.get("rank_pattern") or {}).values()])
    except (OSError, ValueError, KeyError):
        raise CommandError(f"--lora {folder} has no adapter_config.json with a rank.") from None
    return next((each for each in _RANKS if each >= rank), _RANKS[-1])
