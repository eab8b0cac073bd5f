"""Which device and back end do the work, and the options that it takes as JSON."""

import importlib.util
from typing import Literal

import torch

from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import ModelOptions

Backend = Literal["torch", "vllm", "remote"]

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


def choose_device(options: ModelOptions) -> str:
    if options.device == "cpu":
        return "cpu"
    if torch.cuda.is_available():
        return "cuda"
    if options.device == "cuda":
        raise CommandError("Cannot use --device cuda: torch finds no CUDA device.")
    return "cpu"


def is_tuned(options: ModelOptions) -> bool:
    return choose_device(options) == "cpu" and not options.plain


def choose_backend(options: ModelOptions, device: str, *, needs_torch: bool = False) -> Backend:
    """`needs_torch` is for a model with parts of its own, which only that back end can run."""
    needs_torch = needs_torch or options.gate == "mage"
    given = {
        name: b for b, names in _OWN_OPTIONS.items() for name in names if getattr(options, name)
    }
    has_vllm = importlib.util.find_spec("vllm") is not None
    if options.backend != "auto":
        backend: Backend = options.backend
    elif given:
        backend = next(iter(given.values()))
    else:
        suits = device == "cuda" and has_vllm and not (options.plain or needs_torch)
        backend = "vllm" if suits else "torch"
    for name, owner in given.items():
        if owner != backend:
            raise CommandError(
                f"--{name.replace('_', '-')} is for --backend {owner}, not {backend}."
            )
    if backend == "remote" and not options.remote_url:
        raise CommandError("--backend remote needs --remote-url, such as http://HOST:PORT/v1.")
    if backend == "remote" and options.chat_template:
        raise CommandError("A remote server applies its own template; leave out --chat-template.")
    if backend == "vllm" and not has_vllm:
        raise CommandError("The vLLM back end needs: pip install '.[vllm]'.")
    if backend != "torch" and needs_torch:
        raise CommandError(f"'{options.model}' runs only with --backend torch.")
    return backend
