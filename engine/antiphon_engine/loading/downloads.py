"""Fetches every file that a configuration will load, and loads none."""

import functools
import importlib.util
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

from antiphon_engine.backends.common import hub
from antiphon_engine.backends.common.hardware import with_preset
from antiphon_engine.backends.common.load_errors import cause
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import ModelOptions


def download_all(options: ModelOptions) -> None:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    for kind, name, fetch in _needs(with_preset(options)):
        try:
            place = fetch(name)
        except Exception as error:
            raise CommandError(
                f"Cannot download the {kind} '{name}': {cause(error, name)}."
            ) from error
        print(f"The {kind} {name} is at {place}", flush=True)


def _needs(options: ModelOptions) -> Iterator[tuple[str, str, Callable[[str], object]]]:
    only_draws = not options.remote_url and hub.is_pipeline(options.model)
    if pipeline := options.model if only_draws else options.diffusion:
        yield "diffusion model", pipeline, functools.partial(_pipeline, options)
        for entry in options.diffusion_lora:
            yield "adapter", entry.rpartition("=")[2], hub.adapter_file
    if only_draws:
        return
    if not options.tts_url:
        for voice in dict.fromkeys(entry.rpartition("=")[2] for entry in options.voice):
            yield "voice", voice, _voice
    if not options.asr_url:
        yield "speech recogniser", options.asr, hub.model_folder
    if not options.remote_url:
        with_code = options.trust_remote_code
        yield "model", options.model, functools.partial(hub.model_folder, with_code=with_code)
    for entry in options.lora:
        yield "adapter", entry.rpartition("=")[2], hub.adapter_folder


def _voice(voice: str) -> Path:
    file = hub.kokoro_files(voice).styles if hub.is_kokoro(voice) else hub.voice_file(voice)
    file.stat()
    return file


def _pipeline(options: ModelOptions, name: str) -> object:
    if Path(name).is_dir():
        return name
    if not importlib.util.find_spec("diffusers"):
        raise ValueError("it needs pip install '.[diffusion]'")
    import diffusers

    return diffusers.DiffusionPipeline.download(name, trust_remote_code=options.trust_remote_code)
