"""This module turns our options into vLLM's engine arguments."""

import json
import math
from pathlib import Path
from typing import Any

import torch

from antiphon_engine.backends.common.hardware import draws_on_first_gpu
from antiphon_engine.backends.common.hub import adapter_folder
from antiphon_engine.backends.common.load_errors import json_object
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import ModelOptions

_JOBS = ("reply", "gate")
_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)  # that vLLM has kernels for
_LARGEST_SHARE = 0.9
# The other models' weights are on the GPU by now. This is for what they allocate as they run.
_SPEECH_ROOM, _DIFFUSION_ROOM = 2 << 30, 8 << 30
_TILING_MODELS = ("idefics3", "smolvlm")


def adapters(entries: list[str]) -> dict[str, Path]:
    """Return the folder of each job's LoRA adapter."""
    names: dict[str, str] = {}
    for entry in entries:
        job, _, name = entry.partition("=")
        for each in [job] if job in _JOBS and name else _JOBS:
            if each in names:
                raise CommandError(f"--lora gives two adapters for the {each}; vLLM applies one.")
            names[each] = name if job in _JOBS and name else entry
    return {job: _folder(name) for job, name in names.items()}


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
        ours["limit_mm_per_prompt"] = {"video": 0, "audio": 0}  # or memory is set aside for them
    if model_type in _TILING_MODELS:
        ours["mm_processor_kwargs"] = {"do_image_splitting": False}
    if loras:
        rank = max(map(_rank, loras))
        ours |= {"enable_lora": True, "max_loras": len(loras), "max_lora_rank": rank}
    arguments = ours | own
    if arguments["gpu_memory_utilization"] is None and torch.cuda.is_available():
        room = _SPEECH_ROOM + (_DIFFUSION_ROOM if draws_on_first_gpu(options) else 0)
        torch.cuda.empty_cache()
        arguments["gpu_memory_utilization"] = _share(*torch.cuda.mem_get_info(), room)
    return arguments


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
