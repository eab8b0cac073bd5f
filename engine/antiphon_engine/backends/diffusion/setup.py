"""Loads a pipeline, and passes the operator's options on to diffusers."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import diffusers
import msgspec
import torch
import transformers

from antiphon_engine.backends.common.hub import adapter_file
from antiphon_engine.backends.common.load_errors import json_object, require_vocabulary
from antiphon_engine.backends.diffusion import parallel
from antiphon_protocol.errors import RequestError
from antiphon_protocol.process.options import ModelOptions
from antiphon_protocol.sampling import Lora, Sampling, sized

_SETTINGS_FILE = "antiphon.json"


class _FolderSettings(msgspec.Struct, forbid_unknown_fields=True):
    version: Literal[1]
    sampling: dict[str, Any] = {}
    one_size: bool = False  # it draws only at the size in `sampling`, and other sizes are scaled


@dataclass
class Setup:
    name: str
    pipeline: Any
    device: str  # whose worker runs its steps
    most_pixels: int
    defaults: dict[str, Any]
    one_size: bool
    named_loras: list[str]
    constant_loras: list[str]
    cache: Any

    @contextlib.contextmanager
    def uncached(self) -> Iterator[None]:
        with contextlib.ExitStack() as after:
            if self.cache:
                self.pipeline.transformer.disable_cache()
                after.callback(self.pipeline.transformer.enable_cache, self.cache)
            yield

    def use_lora(self, asked: Lora | None) -> None:
        if not self.named_loras:
            return
        scales = dict.fromkeys(self.constant_loras, 1.0)
        if asked:
            scales[f"named_{self.named_loras.index(asked.name)}"] = asked.scale
        if scales:
            self.pipeline.enable_lora()
            self.pipeline.set_adapters(list(scales), list(scales.values()))
        else:
            self.pipeline.disable_lora()


def set_up(name: str, options: ModelOptions, default_device: str) -> Setup:
    diffusers.utils.logging.set_verbosity_error()
    diffusers.utils.logging.disable_progress_bar()
    folder = _folder_settings(Path(name) / _SETTINGS_FILE)
    asked = json_object(options.default_sampling_params, "--default-sampling-params")
    device = options.diffusion_device or default_device
    if is_split := parallel.degree(options) > 1:
        parallel.check(options, device)
    with _made_current(device):
        pipeline = diffusers.DiffusionPipeline.from_pretrained(
            name,
            dtype=_precision(name, device),
            device_map=_device_map(name, options, device),
            trust_remote_code=options.trust_remote_code,
        )
    for part in pipeline.components.values():
        if isinstance(part, transformers.PreTrainedTokenizerBase):
            require_vocabulary(part)
    pipeline.set_progress_bar_config(disable=True)
    named, constant = _load_loras(pipeline, options.diffusion_lora)
    _place(pipeline, options, device)
    if is_split:
        parallel.split(pipeline, name, options)
    if options.vae_use_slicing:
        pipeline.vae.enable_slicing()
    if options.vae_use_tiling:
        pipeline.vae.enable_tiling()
    cache = None
    if options.cache_backend not in (None, "none"):
        cache = _enable_cache(
            pipeline, options.cache_backend, json_object(options.cache_config, "--cache-config")
        )
    worker = "cuda" if device in ("balanced", "cuda:0") else device
    most = options.max_generated_image_size
    defaults = _defaults(pipeline, folder.sampling, most, f"its {_SETTINGS_FILE}")
    # vLLM-Omni keys them by stage, and a diffusion server has one.
    defaults |= _defaults(pipeline, asked.get("0", asked), most, "--default-sampling-params")
    return Setup(name, pipeline, worker, most, defaults, folder.one_size, named, constant, cache)


def parameters(pipeline: Any) -> dict[str, Any]:
    """Returns the parameters of a pipeline's call, each with its default."""
    return {
        name: each.default for name, each in inspect.signature(pipeline.__call__).parameters.items()
    }


def _defaults(pipeline: Any, given: Any, most_pixels: int, source: str) -> dict[str, Any]:
    try:
        sampling = sized(msgspec.convert(given, Sampling), most_pixels)
    except (msgspec.ValidationError, RequestError) as error:
        raise ValueError(f"{source} is not valid: {error}") from None
    known = {*Sampling.__struct_fields__, *parameters(pipeline)} - {"seed", "lora"}
    if unknown := given.keys() - known:
        raise ValueError(f"{source} has {min(unknown)!r}, which cannot have a default here")
    return {name: value for name, value in given.items() if name != "size"} | sampling.given()


def _precision(name: str, device: str) -> Any:
    if device == "cpu":
        return torch.float32
    # Wan's autoencoder needs full precision. Image pipelines do not cast between their parts.
    is_wan = "AutoencoderKLWan" in diffusers.DiffusionPipeline.load_config(name).get("vae", ())
    return {"default": torch.bfloat16, "vae": torch.float32} if is_wan else torch.bfloat16


def _folder_settings(file: Path) -> _FolderSettings:
    try:
        text = file.read_text(encoding="utf-8-sig") if file.exists() else '{"version": 1}'
        settings = msgspec.json.decode(text, type=_FolderSettings)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"its {_SETTINGS_FILE} is not valid: {error}") from None
    if settings.one_size and not settings.sampling.keys() >= {"width", "height"}:
        raise ValueError(f"its {_SETTINGS_FILE} has one_size, but no width and height")
    return settings


def _load_loras(pipeline: Any, entries: list[str]) -> tuple[list[str], list[str]]:
    named: list[str] = []
    constant: list[str] = []
    for entry in entries:
        name, _, adapter = entry.rpartition("=")
        # An adapter's own name becomes a module's, and so cannot be any text.
        own = f"named_{len(named)}" if name else f"constant_{len(constant)}"
        try:
            pipeline.load_lora_weights(adapter_file(adapter), adapter_name=own)
        except (OSError, ValueError) as error:
            raise ValueError(f"its adapter {adapter!r} does not load: {error}") from error
        (named if name else constant).append(name or own)
    if constant:
        pipeline.set_adapters(constant)
    return named, constant


def _offloads(options: ModelOptions) -> bool:
    return options.enable_cpu_offload or options.enable_sequential_cpu_offload


def _device_map(name: str, options: ModelOptions, device: str) -> str | None:
    """Has weights read straight to a GPU, since the host may have less memory than that has."""
    if device == "balanced":
        return device
    if not device.startswith("cuda") or _offloads(options):
        return None
    kind = getattr(
        diffusers, str(diffusers.DiffusionPipeline.load_config(name)["_class_name"]), None
    )
    return None if getattr(kind, "_load_connected_pipes", False) else "cuda"  # those take no map


def _made_current(device: str) -> contextlib.AbstractContextManager[None]:
    """A pipeline's `device_map` takes no index, and means the current GPU."""
    return torch.cuda.device(device) if device.startswith("cuda:") else contextlib.nullcontext()


def _place(pipeline: Any, options: ModelOptions, device: str) -> None:
    if _offloads(options) and device in ("cpu", "balanced"):
        raise ValueError("offloading to the CPU needs one GPU to offload from")
    if options.enable_sequential_cpu_offload:
        pipeline.enable_sequential_cpu_offload(device=device)
    elif options.enable_cpu_offload:
        pipeline.enable_model_cpu_offload(device=device)
    elif device != "balanced":
        pipeline.to(device)


def _enable_cache(pipeline: Any, backend: str | None, arguments: dict[str, Any]) -> Any:
    known = {
        name.removesuffix("Config"): kind
        for name, kind in vars(diffusers.hooks).items()
        if name.endswith(("CacheConfig", "BroadcastConfig"))
    }
    if backend not in known:
        raise ValueError(f"--cache-backend takes one of {', '.join(sorted(known))}")
    if not hasattr(getattr(pipeline, "transformer", None), "enable_cache"):
        raise ValueError("it has no transformer that diffusers can cache")
    if any(each.name == "current_timestep_callback" for each in dataclasses.fields(known[backend])):
        arguments["current_timestep_callback"] = lambda: pipeline.current_timestep
    pipeline.transformer.enable_cache(cache := known[backend](**arguments))
    return cache
