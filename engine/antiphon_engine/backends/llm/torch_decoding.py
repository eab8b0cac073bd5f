"""The language models that run on torch share this base, and transformers' kind of KV cache."""

from collections.abc import AsyncGenerator
from typing import Any

import transformers
from transformers.cache_utils import DynamicLayer

from antiphon_engine.backends.llm.local_chat import LocalModel
from antiphon_engine.scheduling.job_control import JobControl
from antiphon_engine.scheduling.scheduler import Steps

# A vision tower, or a whole prompt with pictures, is one step, and may be on a CPU.
_STEP_LIMIT_SECONDS = 600.0


class TorchModel(LocalModel):
    network: Any

    def set_slices(self, on_gpu: int) -> None:
        size = 32 if self.network.device.type == "cpu" else on_gpu
        self.prefill_slice = self.spare_time_slice = self.gate_slice = size

    def stream(self, steps: Steps[Any], control: JobControl) -> AsyncGenerator[Any]:
        return self.scheduler.stream(steps, control, self.network.device.type, _STEP_LIMIT_SECONDS)


def has_full_attention(config: Any) -> bool:
    """Say whether the cache can be rolled back, which sliding and recurrent layers cannot."""
    layers = transformers.DynamicCache(config=config).layers
    return all(type(each) is DynamicLayer for each in layers)


def rolled_back(kv_cache: Any, kept: int, config: Any) -> Any:
    """Return the cache with only its first `kept` positions, or a new one if that is none."""
    if not kept:
        return transformers.DynamicCache(config=config)
    # Layer by layer, since a pass that raised may have left them unequal.
    for layer in kv_cache.layers:
        if excess := layer.get_seq_length() - kept:
            layer.crop(-excess)
    return kv_cache
