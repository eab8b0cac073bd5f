"""Holds the proof's stages. Each yields its figures, and raises if what it proves is not so."""

import asyncio
import importlib.metadata
import itertools
import json
import os
import platform
import sys
import tempfile
import time
import timeit
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from antiphon_engine.backends.common import hardware
from antiphon_protocol.process.options import ModelOptions
from tools.prove_gpu import engine, models
from tools.prove_gpu.__main__ import RESULT

Figures = dict[str, Any]
_ROWS = 16
_MOST_ERROR = 0.25  # of the distance from one row's result to another's
_HELIOS_BYTES = 50 << 30


class Skipped(Exception):
    pass


def require(is_so: object, otherwise: str) -> None:
    if not is_so:
        raise RuntimeError(otherwise)


def machine(folder: Path, device: str, _: str) -> Iterator[Figures]:
    if device == "cuda" and not torch.cuda.is_available():
        cause = hardware.cuda_obstacle() or "there is no NVIDIA card"
        raise RuntimeError(f"{cause}. ARGS=--rehearse runs the proof on the CPU")
    names = ("torch", "transformers", "onnxruntime")
    yield {
        "device": torch.cuda.get_device_name() if device == "cuda" else "the CPU, at tiny sizes",
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in names},
    }


def graphs(folder: Path, device: str, preset: str) -> Iterator[Figures]:
    yield asyncio.run(_graphs(device, preset))


async def _graphs(device: str, preset: str) -> Figures:
    """Compares calls that are read and decoded together, under graphs, with each alone, eager."""
    from PIL import Image

    from antiphon_engine.backends.llm.paged.chat import PagedModel
    from antiphon_engine.backends.llm.paged.passes import Passes
    from antiphon_engine.backends.prompt.template import Prompter
    from antiphon_engine.interfaces import Picture, PromptMessage
    from antiphon_engine.loading.language import load_processor
    from antiphon_engine.scheduling.scheduler import JobControl, Scheduler, SessionLock

    auto, config, pictures, tokenizer = models.chat_parts(preset, is_real=device == "cuda")
    with torch.device("meta"):
        weights = auto.from_config(config).num_parameters()
    _require_room(2.2 * weights, device)
    with models.building_on(device):
        network = auto.from_config(config, dtype=torch.get_default_dtype()).eval()
    with tempfile.TemporaryDirectory() as files:
        for part in filter(None, (pictures, tokenizer)):
            part.save_pretrained(files)
        processor = load_processor(files, config) if pictures else None
    prompter = Prompter(tokenizer, tokenizer.chat_template, 4_096, sees=bool(pictures))
    options = ModelOptions(device="cuda" if device == "cuda" else "cpu", prefix_cache_mib=0)
    model = PagedModel(network, processor, prompter, 2_048, scheduler := Scheduler(), options)
    require(device == "cpu" or model.passes.has_graphs, "no CUDA graph was captured; see the log")
    words = [word for word in models.words(2_000) if word.isalpha()]

    async def read(number: int) -> Any:
        parts: list[Any] = [" ".join(words[number : 5 + 40 * number])]
        if pictures and number % 3 == 1:
            parts.insert(
                0,
                Picture(
                    Image.effect_mandelbrot((640, 480), (-2, -1, 1, 1), number + 2).convert("RGB")
                ),
            )
        chat = model.open()
        await chat.prefill([PromptMessage("user", parts)], JobControl(SessionLock(), 0))
        return next(chat.runner.decode(300)).argument  # type: ignore[union-attr]

    try:
        together = await asyncio.gather(*map(read, range(_ROWS)))
        alone = [await read(number) for number in range(_ROWS)]
    finally:
        scheduler.stop()

    def step(passes: Passes, rows: list[Any]) -> torch.Tensor:
        logits = torch.stack(passes.decode(rows)).cpu()
        for row in rows:
            row.page_table.keys.pop()
        return logits

    eager = Passes(network, model.pool)
    wanted = torch.cat([step(eager, [row]) for row in alone])
    errors = [_error(step(model.passes, together[:count]), wanted) for count in (1, 3, _ROWS)]
    require(max(errors) < _MOST_ERROR, f"the logits differ from eager ones, by {errors}")
    figures = {"billions_of_weights": round(weights / 1e9, 2), "error": round(max(errors), 4)}
    for (name, passes), count in itertools.product(
        {"eager": eager, **({"graph": model.passes} if device == "cuda" else {})}.items(),
        (1, _ROWS),
    ):
        seconds = _best_seconds(partial(step, passes, together[:count]))
        figures[f"{name}_ms_for_{count}"] = round(seconds * 1000, 1)
    return figures


def voice(folder: Path, device: str, _: str) -> Iterator[Figures]:
    import onnx

    from antiphon_engine.backends.tts.kokoro_torch import Phrase, TorchKokoro

    file = models.voice(folder, device)
    network = TorchKokoro(onnx.load(file.parents[1] / "onnx/model.onnx"), device)
    style = np.fromfile(file, "<f4")[None, :256]
    phrases = [Phrase([*range(at, 2 * at + 16)], style, 1.0) for at in range(_ROWS)]
    together, alone = network.speak(phrases), [network.speak([each])[0] for each in phrases]
    # Rounding may tip a phoneme's length, which moves all that follows it.
    pairs = [(a, b) for a, b in zip(together, alone, strict=True) if len(a) == len(b)]
    likeness = float(np.median([np.corrcoef(a, b)[0, 1] for a, b in pairs] or [0]))
    require(len(pairs) > _ROWS / 2 and likeness > 0.95, f"a batch changes the sound: {likeness}")
    figures = {"likeness": round(likeness, 4)}
    for count in (1, _ROWS):
        spoken = sum(map(len, together[:count])) / 24_000
        speed = spoken / _best_seconds(partial(network.speak, phrases[:count]))
        figures[f"times_real_time_for_{count}"] = round(speed, 1)
    yield figures


def serve(folder: Path, device: str, backend: str) -> Iterator[Figures]:
    from tools.prove_gpu import calls

    if backend == "vllm" and device == "cpu":
        raise Skipped("vLLM needs a GPU")
    flags = [*models.serve_flags(folder, device), f"--device={device}", f"--backend={backend}"]
    flags += ["--preset=24gb", "--turn-model=none", "--turn-text-model=none"]
    torch.cuda.empty_cache()
    yield from calls.rounds(flags, is_real=device == "cuda")


def helios(folder: Path, device: str, _: str) -> Iterator[Figures]:
    yield asyncio.run(_helios(device))


async def _helios(device: str) -> Figures:
    import diffusers

    from antiphon_engine.backends.diffusion.diffuser import Pipeline
    from antiphon_engine.backends.diffusion.setup import Setup
    from antiphon_engine.scheduling.scheduler import JobControl, Scheduler, SessionLock
    from antiphon_protocol.sampling import Sampling
    from tools.tiny_diffusion.parts import untrained_parts

    parts, (width, height) = untrained_parts(), (128, 128)
    if device == "cuda":  # diffusers' defaults are the released model's sizes
        _require_room(_HELIOS_BYTES, device)
        text = {"d_model": 4096, "d_kv": 64, "d_ff": 10_240, "num_layers": 24, "num_heads": 64}
        with models.building_on(device):
            parts["text_encoder"] = transformers.UMT5EncoderModel(transformers.UMT5Config(**text))
            parts["transformer"] = diffusers.HeliosTransformer3DModel()
        parts["vae"], (width, height) = diffusers.AutoencoderKLWan(), (640, 384)
    parts["scheduler"] = diffusers.HeliosDMDScheduler()
    pipeline = diffusers.HeliosPyramidPipeline(**parts, is_distilled=True).to(device)
    pipeline.text_encoder.eval()
    pipeline.set_progress_bar_config(disable=True)
    setup = Setup("helios", pipeline, device, width * height, {}, False, [], [], None)
    video = Pipeline(setup, scheduler := Scheduler()).film(
        Sampling(width=width, height=height), None
    )
    figures: Figures = {"size": f"{width}x{height}"}
    try:
        for name in ("first", "second"):
            began = time.monotonic()
            frames = await video.chunk({"a red ball": 1.0}, JobControl(SessionLock(), None))
            require(frames.shape[1:] == (height, width, 3) and frames.std(), "the chunk is blank")
            figures[f"{name}_chunk_seconds"] = round(time.monotonic() - began, 2)
    finally:
        scheduler.stop()
    return figures | {"frames_a_chunk": len(frames)}


def _require_room(needed: float, device: str) -> None:
    if needed > (free := hardware.free_bytes(torch.device(device))):
        raise Skipped(f"it needs {needed / 2**30:.0f} GiB, and {free / 2**30:.0f} GiB is free")


def _error(found: torch.Tensor, wanted: torch.Tensor) -> float:
    """Returns the worst row's error, as a share of the distance to a wrong row."""
    count = len(found)
    wrong = (wanted.roll(1, 0) - wanted).norm(dim=1)[:count]
    return float(((found - wanted[:count]).norm(dim=1) / wrong).nan_to_num(torch.inf).max())


def _best_seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=1, repeat=3))


def _main(stage: str, folder: str, device: str) -> None:
    def tell(status: str, **figures: Any) -> None:
        print(RESULT + json.dumps({"status": status, **figures}), flush=True)

    name, _, variant = stage.partition("-")
    run = {each.__name__: each for each in (machine, graphs, voice, serve, helios)}[name]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    engine.prepare()
    try:
        for figures in run(Path(folder), device, variant):
            tell("passed", **figures)
    except Skipped as cause:
        tell("skipped", cause=str(cause))
    except Exception as error:
        traceback.print_exc()
        tell("failed", cause=str(error).partition("\n")[0] or type(error).__name__)


if __name__ == "__main__":
    _main(*sys.argv[1:])
