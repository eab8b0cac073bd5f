"""Runs `antiphon doctor`. It loads no model, and asks nothing of the network."""

import errno
import importlib.metadata
import os
import platform
import shutil
import socket
import sys
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from antiphon_engine.backends.common import nvidia
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import ModelOptions
from antiphon_protocol.process.printable import one_line

_PACKAGES = ("antiphon", "torch", "transformers", "onnxruntime", "llguidance", "vllm", "diffusers")
_LEAST_DISK_GIB = 15  # for the cpu preset's files and graphs
_LEAST_SHARED_GIB = 1  # through which vLLM's processes talk
_SHARED_MEMORY = Path("/dev/shm")


@dataclass
class _Findings:
    faults: list[str] = field(default_factory=list)  # with any of these, `serve` does not start
    advice: list[str] = field(default_factory=list)


def examine(host: str, port: int, engines: int, options: ModelOptions, missing: list[str]) -> None:
    """Prints what it finds, and exits with status 1 if `serve` could not start."""
    found = _Findings()
    print("This machine")
    cards = _machine()
    _row("Port", _port(host, port, found))
    if missing:
        found.faults.append(f"Install the 'engine' extra, as {missing[0]} is missing.")
    else:
        try:
            _choices(options, engines, cards, found)
        except CommandError as error:
            found.faults.append(str(error))
    print("\nWhat to change")
    for line in found.faults + found.advice or ["Nothing."]:
        print(f"  {one_line(line)}")
    if found.faults:
        sys.exit(1)


def _row(name: str, value: str) -> None:
    print(f"  {name:<19}{one_line(value)}", flush=True)


def _gib(size: float) -> str:
    return f"{size / 2**30:.1f} GiB"


def _machine() -> list[nvidia.Card]:
    memory = psutil.virtual_memory()
    _row("System", f"{platform.system()} {platform.machine()}, Python {platform.python_version()}")
    _row("CPU", f"{psutil.cpu_count(logical=False)} core(s), {psutil.cpu_count()} thread(s)")
    _row("Memory", f"{_gib(memory.total)}, {_gib(memory.available)} free")
    try:
        if not (cards := nvidia.cards()):
            _row("Card", "no NVIDIA card")
    except nvidia.DriverError as error:
        cards = []
        _row("Card", str(error))
    for card in cards:
        sizes = f"{card.total_gib:.1f} GiB, {card.free_gib:.1f} GiB free"
        _row("Card", f"{card.name}, {sizes}, capability {card.capability}, driver {card.driver}")
    for name in _PACKAGES:
        try:
            _row(name, importlib.metadata.version(name))
        except importlib.metadata.PackageNotFoundError:
            _row(name, "not installed")
    return cards


def _port(host: str, port: int, found: _Findings) -> str:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.socket(family) as probe:  # bound, and never listening
            if os.name == "posix":
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            found.faults.append(f"End the program that has port {port}, or give another --port.")
            return f"{port} on {host} is in use"
        found.faults.append(f"Give another --host or --port, as {port} on {host} cannot be opened.")
        return f"{port} on {host} cannot be opened: {getattr(error, 'strerror', error)}"
    return f"{port} on {host} is free"


def _choices(
    options: ModelOptions, engines: int, cards: list[nvidia.Card], found: _Findings
) -> None:
    """Says what `serve` would choose. It needs the engine's packages, so it imports them itself."""
    import huggingface_hub.constants
    import torch

    from antiphon_engine.backends.common import hardware, hub
    from antiphon_engine.loading import plan
    from antiphon_engine.loading.inventory import inventory

    _row("CPU instructions", torch.backends.cpu.get_cpu_capability())
    _row("CUDA", f"{torch.version.cuda}, in torch" if torch.version.cuda else "not in this torch")
    cache = Path(huggingface_hub.constants.HF_HUB_CACHE)
    room = shutil.disk_usage(next(each for each in (cache, *cache.parents) if each.exists())).free
    _row("Model folder", f"{cache}, {_gib(room)} free")
    if options.device == "auto" and (cause := hardware.cuda_obstacle()):
        found.advice.append(f"The card would not be used, since {cause}.")

    device, options = plan.choose_device(options), hardware.with_preset(options, engines)
    print("\nWhat `antiphon serve` would choose")
    _row("Preset", f"{options.preset}, on {hardware.describe(device)}")
    with hub.offline():
        entries = inventory(plan.plan_models(options))
    for entry in entries:
        _row(entry.role.capitalize(), f"{entry.name}: {entry.runs}; {entry.state}")
    found.faults += [entry.fault for entry in entries if entry.fault]
    if lacking := sum(entry.needs_download for entry in entries):
        found.advice.append(f"Run `antiphon download`, or `serve` will fetch {lacking} model(s).")
        if room < _LEAST_DISK_GIB << 30:
            found.advice.append(f"Only {_gib(room)} is free for them; HF_HOME moves their folder.")
    if device == "cuda" and (count := torch.cuda.device_count()) < engines:
        found.faults.append(f"--engines {engines} needs a GPU for each, and there are {count}.")
    _vllm(options, device, cards, found)
    plan.choose_backend(plan.by_role(options)[0], device)


def _vllm(options: ModelOptions, device: str, cards: list[nvidia.Card], found: _Findings) -> None:
    from antiphon_engine.backends.llm.vllm import install
    from antiphon_engine.loading.plan import may_fall_back

    if device != "cuda" or options.remote_url or options.backend == "torch":
        return
    if not install.is_installed():
        if cards and not nvidia.vllm_obstacle(cards[0]):
            found.advice.append("The card has room for vLLM: pip install '.[vllm]'.")
    elif cause := install.mismatch():
        kind = found.advice if may_fall_back(options) else found.faults
        kind.append(f"vLLM cannot run, as {cause}.")
    elif _SHARED_MEMORY.exists():
        size = shutil.disk_usage(_SHARED_MEMORY).total
        if size < _LEAST_SHARED_GIB << 30:
            found.advice.append(f"vLLM needs a larger {_SHARED_MEMORY}; give Docker --shm-size=8g.")
