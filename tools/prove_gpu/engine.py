"""Readies a process of the proof to run the GPU path, whatever its libraries and device."""

from typing import Any

import torch
import transformers
from packaging.version import Version

from antiphon_engine.backends.common import hardware
from antiphon_engine.interfaces import Diffuser, Models
from antiphon_engine.scheduling.scheduler import Scheduler
from antiphon_protocol.process.options import ModelOptions

_SUPPORTED = Version("5.25")  # of transformers


def prepare() -> None:
    hardware.is_parallel = lambda device: True  # so that a rehearsal batches, as a GPU does
    if Version(transformers.__version__) < _SUPPORTED:
        _take_todays_arguments(transformers.SmolLM3ForCausalLM)
        for family in ("Qwen3VL", "Qwen3VLMoe"):
            _take_todays_arguments(getattr(transformers, f"{family}ForConditionalGeneration"))
            _split_by_picture(getattr(transformers, f"{family}Model"))


def load_all(options: ModelOptions, scheduler: Scheduler) -> tuple[Models | None, Diffuser | None]:
    """The engine calls this in place of its own, which it then calls."""
    from antiphon_engine.loading import load

    prepare()
    return load.load_all(options, scheduler)


def _take_todays_arguments(kind: Any) -> None:
    """An older model has another name for its cache, and cannot be given an encoded picture."""
    older = kind.forward

    def forward(self: Any, cache: Any = None, mm_encoder_outputs: Any = None, **more: Any) -> Any:
        if not mm_encoder_outputs:
            return older(self, past_key_values=cache, **more)
        seen = mm_encoder_outputs["image"]
        layers = [torch.cat(each) for each in seen.deepstack_features]
        output = type(seen)(pooler_output=seen.pooler_output, deepstack_features=layers)
        self.base_model.get_image_features = lambda *_, **__: output
        try:
            return older(self, past_key_values=cache, pixel_values=torch.empty(0), **more)
        finally:
            del self.base_model.get_image_features

    kind.forward = forward


def _split_by_picture(kind: Any) -> None:
    older = kind.get_image_features

    def get_image_features(self: Any, pixel_values: Any, image_grid_thw: Any, **more: Any) -> Any:
        output = older(self, pixel_values, image_grid_thw, **more)
        sizes = list(map(len, output.pooler_output))
        output.deepstack_features = [each.split(sizes) for each in output.deepstack_features]
        return output

    kind.get_image_features = get_image_features
