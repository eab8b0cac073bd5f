"""Tells of each model in a plan where it would run, and whether it is on disk. It loads none."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import transformers

from antiphon_engine.backends.common import hardware
from antiphon_engine.backends.common.load_errors import cause_of
from antiphon_engine.backends.llm.int8 import llama
from antiphon_engine.loading.downloads import fetch
from antiphon_engine.loading.plan import ModelPlan, ModelRole, PlannedModel, is_tuned


@dataclass(frozen=True)
class InventoryEntry:
    role: ModelRole
    name: str
    runs: str
    state: str
    needs_download: bool = False
    fault: str = ""


def inventory(plan: ModelPlan) -> list[InventoryEntry]:
    """Call this with the hub offline, or it would download what is not here."""
    return [_entry(plan, model) for model in plan.models]


def _entry(plan: ModelPlan, model: PlannedModel) -> InventoryEntry:
    role, name = model.role, model.name
    if model.backend == "remote":
        return InventoryEntry(role, name or "its first", "another server", "not asked")
    try:
        place = fetch(model, with_code=False)
    except Exception as error:  # each library has errors of its own for a file that is not here
        runs = _runs(plan, model, None)
        is_named = name.count("/") <= 1 and not name.startswith((".", "/", "~"))
        if is_named and not name.endswith((".onnx", ".bin")) and type(error) is not ValueError:
            return InventoryEntry(role, name, runs, "not downloaded", needs_download=True)
        fault = f"The {role} '{name}' cannot load: {cause_of(error, name)}."
        return InventoryEntry(role, name, runs, "not found", fault=fault)
    return InventoryEntry(role, name, _runs(plan, model, Path(str(place))), "on disk")


def _runs(plan: ModelPlan, model: PlannedModel, place: Path | None) -> str:
    backend: str = model.backend
    if backend == "torch" and is_tuned(plan.options):
        backend = "int8 if it is of the Llama family, or else torch"
        with contextlib.suppress(OSError, ValueError):
            if place:
                config = transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)
                backend = "int8" if llama.is_supported(config) else "torch"
    is_batched = backend == "kokoro" and hardware.is_parallel(plan.device)
    on_cpu = model.backend in ("int8", "onnx", "piper", "kokoro") and not is_batched
    own = plan.options.diffusion_device if backend == "diffusers" else None
    return f"{backend}, on {'cpu' if on_cpu else own or plan.device}"
