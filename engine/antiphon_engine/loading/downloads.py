"""Fetches every file that the model plan will load, and loads none."""

import contextlib
import importlib.util
import logging
from collections.abc import Iterator
from pathlib import Path

from antiphon_engine.backends.common import hub
from antiphon_engine.backends.common.hardware import with_preset
from antiphon_engine.backends.common.load_errors import loading
from antiphon_engine.backends.turn import smart_turn
from antiphon_engine.loading.plan import ModelPlan, PlannedModel, plan_models
from antiphon_protocol.process.options import ModelOptions


def download_all(options: ModelOptions) -> None:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    voices: set[str] = set()  # one may be there under several aliases
    for model in plan_models(with_preset(options)).models:
        if model.backend == "remote" or (model.role == "voice" and model.name in voices):
            continue
        voices |= {model.name} if model.role == "voice" else set()
        with loading(model.role, model.name, verb="download"):
            place = fetch(model, with_code=options.trust_remote_code)
        print(f"The {model.role} {model.name} is at {place}", flush=True)


@contextlib.contextmanager
def without_hub_if_downloaded(plan: ModelPlan) -> Iterator[None]:
    """Spares a load its dozens of requests for newer files, if every file is here."""
    models = [model for model in plan.models if model.backend != "remote"]

    def fetches_all() -> bool:
        try:
            for model in models:
                fetch(model, with_code=False)
        except Exception:  # a load reports what matters, and any HTTP library may raise here
            return False
        return True

    # What vLLM, a pipeline or a model's own code will ask for is not known here.
    has_own_loader = any(model.backend in ("vllm", "diffusers") for model in models)
    if has_own_loader or plan.options.trust_remote_code:
        yield
        return
    with hub.offline():
        if fetches_all():
            yield
            return
    yield
    fetches_all()  # which keeps each model's list of files, for the next start to check


def fetch(model: PlannedModel, *, with_code: bool) -> object:
    name = model.name
    match model.role, model.backend:
        case "voice", backend:
            file = hub.kokoro_files(name).styles if backend == "kokoro" else hub.voice_file(name)
            file.stat()
            return file
        case "turn model", _:
            return smart_turn.model_file(name)
        case "adapter", "diffusers":
            return hub.adapter_file(name)
        case "adapter", _:
            return hub.adapter_folder(name)
        case "diffusion model", _:
            return name if Path(name).is_dir() else _fetch_pipeline(name, with_code=with_code)
    return hub.model_folder(name, with_code=with_code and model.role != "speech recogniser")


def _fetch_pipeline(name: str, *, with_code: bool) -> object:
    if not importlib.util.find_spec("diffusers"):
        raise ValueError("it needs pip install '.[diffusion]'")
    import diffusers

    return diffusers.DiffusionPipeline.download(name, trust_remote_code=with_code)
