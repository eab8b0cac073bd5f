"""Says how many GPUs an engine asks Ray for, and holds it to those that it was given."""

from collections.abc import Mapping

from antiphon_protocol.process.options import ModelOptions

_ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"


def gpus_needed(models: ModelOptions) -> int:
    if models.device == "cpu":
        return 0
    language = (models.tensor_parallel_size or 1) * (models.pipeline_parallel_size or 1)
    index = (models.diffusion_device or "").removeprefix("cuda:")
    return max(language, models.usp * models.ring, int(index) + 1 if index.isdecimal() else 1)


def gpu_variables(assigned: float, environment: Mapping[str, str]) -> dict[str, str]:
    """Ray hides no GPU from an actor that was given none, and only counts the parts of one."""
    if not assigned:
        return {"CUDA_VISIBLE_DEVICES": ""}
    if assigned >= 1:
        return {}
    settings = [environment.get(_ALLOCATOR), f"per_process_memory_fraction:{assigned}"]
    return {_ALLOCATOR: ",".join(filter(None, settings))}
