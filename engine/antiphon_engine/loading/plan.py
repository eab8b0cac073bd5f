"""Decides which models a configuration names, and on which device and back end each runs.

`load.py` and `downloads.py` both read the plan. Making one checks nothing against this machine, so
that one with no GPU can download for one that has.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from msgspec.structs import replace

from antiphon_engine.backends.common import hardware, hub
from antiphon_engine.backends.llm.vllm import install
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import ModelOptions

# Messages call a model by its role. "model" is the language model, as in --model.
ModelRole = Literal[
    "model",
    "vision model",
    "draft model",
    "summarizer",
    "speech recogniser",
    "turn model",
    "turn text model",
    "voice",
    "diffusion model",
    "adapter",
]
Backend = Literal["torch", "vllm", "remote", "int8", "onnx", "piper", "kokoro", "diffusers"]

_DEFAULTS = ModelOptions()
_OWN_OPTIONS: dict[Backend, tuple[str, ...]] = {
    "remote": ("remote_url", "remote_args"),
    "vllm": (
        "lora",
        "vllm_args",
        "tensor_parallel_size",
        "pipeline_parallel_size",
        "gpu_memory_utilization",
    ),
}


@dataclass(frozen=True)
class PlannedModel:
    role: ModelRole
    name: str  # on the hub or a remote server, or a path
    backend: Backend
    alias: str = ""  # from ALIAS=NAME


@dataclass(frozen=True)
class ModelPlan:
    """The plan lists every model that an engine needs, in the order in which they are loaded."""

    options: ModelOptions  # for each back end's own settings
    device: str  # of the torch models
    models: list[PlannedModel]

    def in_role(self, role: ModelRole) -> list[PlannedModel]:
        return [model for model in self.models if model.role == role]


def plan_models(options: ModelOptions) -> ModelPlan:
    device, models = _wanted_device(options), []

    def add(role: ModelRole, entry: str, backend: Backend) -> None:
        alias, _, name = entry.rpartition("=") if role in ("voice", "adapter") else ("", "", entry)
        models.append(PlannedModel(role, name, backend, alias))

    only_draws = not options.remote_url and hub.is_pipeline(options.model)
    if pipeline := options.model if only_draws else options.diffusion:
        add("diffusion model", pipeline, "diffusers")
        for entry in options.diffusion_lora:
            add("adapter", entry, "diffusers")
    if not only_draws:
        for entry in options.voice:
            add("voice", entry, "remote" if options.tts_url else _voice_backend(entry))
        whisper: Backend = "int8" if is_tuned(options) else "torch"
        add("speech recogniser", options.asr, "remote" if options.asr_url else whisper)
        chat, vision = by_role(options)
        if vision:
            add("vision model", vision.model, _planned_backend(vision, device))
        add("model", chat.model, _planned_backend(chat, device))
        if (
            options.draft_model not in ("", "none")
            and is_tuned(options)
            and models[-1].backend == "torch"
        ):
            add("draft model", options.draft_model, "int8")
        if options.turn_model != "none":
            add("turn model", options.turn_model, "onnx")
        if options.turn_text_model != "none":
            add("turn text model", options.turn_text_model, "int8")
        for entry in options.lora:
            add("adapter", entry, "vllm")
    return ModelPlan(options, device, models)


def by_role(options: ModelOptions) -> tuple[ModelOptions, ModelOptions | None]:
    """Returns the options for the chat model, and for its vision model if that is another."""
    is_same = (options.vision_model, options.vision_url) == (options.model, options.remote_url)
    if is_same or not (options.vision_model or options.vision_url):
        return options, None
    if any(entry.startswith("gate=") for entry in options.lora):
        raise CommandError("--lora gate=… is for a --model that sees; leave out --vision-model.")
    chats_own = {
        name: getattr(_DEFAULTS, name) for names in _OWN_OPTIONS.values() for name in names
    }
    vision = replace(
        options,
        **chats_own | {"remote_url": options.vision_url, "remote_key": options.vision_key},
        model=options.vision_model,
        chat_template=None,
        temperature=None,
        # vLLM takes the rest of the GPU, so only one of the two can run on it.
        backend="auto" if options.remote_url or options.vision_url else "torch",
    )
    return replace(options, gate="auto", gate_prompt=None), vision


def _planned_backend(options: ModelOptions, device: str) -> Backend:
    local: Backend = "vllm" if _wanted_backend(options, device) == "vllm" else "torch"
    return "remote" if options.remote_url else local


def _voice_backend(entry: str) -> Backend:
    """Tells from a voice's name which module of `backends/tts` runs it."""
    return "kokoro" if hub.is_kokoro(entry.rpartition("=")[2]) else "piper"


def is_tuned(options: ModelOptions) -> bool:
    """Returns whether models that have an int8 form are to run in it, on onnxruntime."""
    return not (hardware.is_parallel(_wanted_device(options)) or options.plain)


def choose_device(options: ModelOptions) -> str:
    """Returns the device for the torch models, or raises if this machine lacks it."""
    if options.device == "cuda" and not torch.cuda.is_available():
        cause = hardware.cuda_obstacle() or "torch finds no CUDA device"
        raise CommandError(f"Cannot use --device cuda: {cause}.")
    return _wanted_device(options)


def choose_backend(options: ModelOptions, device: str, *, needs_torch: bool = False) -> Backend:
    """Returns the language model's back end, or raises if the options do not suit it.

    `needs_torch` is for a model with parts of its own, which only that back end can run.
    """
    backend = _wanted_backend(options, device, needs_torch=needs_torch)
    for name, owner in _given(options).items():
        if owner != backend:
            raise CommandError(
                f"--{name.replace('_', '-')} is for --backend {owner}, not {backend}."
            )
    if backend == "remote" and not options.remote_url:
        raise CommandError("--backend remote needs --remote-url, such as http://HOST:PORT/v1.")
    if backend == "remote" and options.chat_template:
        raise CommandError("A remote server applies its own template; leave out --chat-template.")
    if backend == "vllm" and not install.is_installed():
        raise CommandError("The vLLM back end needs: pip install '.[vllm]'.")
    if backend != "torch" and (needs_torch or options.gate == "mage"):
        raise CommandError(f"'{options.model}' runs only with --backend torch.")
    return backend


def may_fall_back(options: ModelOptions) -> bool:
    """Returns whether torch may stand in for vLLM, which it may if no option asked for vLLM."""
    return options.backend == "auto" and not _given(options)


def _wanted_device(options: ModelOptions) -> str:
    if options.device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return options.device


def _wanted_backend(options: ModelOptions, device: str, *, needs_torch: bool = False) -> Backend:
    if options.backend != "auto":
        return options.backend
    is_own = options.plain or needs_torch or options.gate == "mage"
    suits_vllm = hardware.is_parallel(device) and not is_own
    default: Backend = "vllm" if suits_vllm and install.is_installed() else "torch"
    return next(iter(_given(options).values()), default)


def _given(options: ModelOptions) -> dict[str, Backend]:
    """Maps each option that was given, and that only one back end takes, to that back end."""
    return {n: owner for owner, names in _OWN_OPTIONS.items() for n in names if getattr(options, n)}
