"""Compares each way of running the language model with plain transformers, alone and batched."""

import asyncio
import importlib.util
import tempfile
import time
from pathlib import Path

import torch

from antiphon_bench.plan import Server
from antiphon_bench.wire import dial
from antiphon_studies import report, solo
from tools import random_models

_WAYS = {
    "Plain transformers": ["--backend=torch", "--plain"],
    "Paged": ["--backend=torch", "--no-cuda-graphs"],
    "Paged, under CUDA graphs": ["--backend=torch"],
    "vLLM": ["--backend=vllm"],
}
_BATCHES, _TOKENS = (1, 16), 128


def run(flags: list[str]) -> None:
    """Runs the study. With `--random`, the models are tiny and untrained, and need no hub."""
    has_gpu = torch.cuda.is_available()
    print(torch.cuda.get_device_name() if has_gpu else "No GPU: this only shows that it runs.")
    with tempfile.TemporaryDirectory() as folder:
        models = random_models.flags(Path(folder)) if "--random" in flags else []
        flags = [*models, *(flag for flag in flags if flag != "--random")]
        plain: dict[int, float] = {}
        for name, way in _WAYS.items():
            if name == "vLLM" and not (has_gpu and importlib.util.find_spec("vllm")):
                continue
            with solo.serving(
                ["--preset=auto", *way, f"--max-sessions={max(_BATCHES)}", *flags]
            ) as (target, _):
                for batch in _BATCHES:
                    rate = max(asyncio.run(_tokens_a_second(target, batch)) for _ in range(3))
                    ratio = rate / plain.setdefault(batch, rate)
                    report.row(f"{name}, {batch} at once", f"{rate:.0f} tokens/s, {ratio:.1f} x")


async def _tokens_a_second(target: Server, batch: int) -> float:
    began = time.monotonic()
    counts = await asyncio.gather(*(_write(target, number) for number in range(batch)))
    return sum(counts) / (time.monotonic() - began)


async def _write(target: Server, number: int) -> int:
    settings = {"type": "realtime", "output_modalities": ["text"], "max_output_tokens": _TOKENS}
    async with dial(target, settings) as wire:
        await wire.send("response.create", response={"instructions": f"Write story {number}."})
        while (event := await wire.receive())["type"] != "response.done":
            pass
    return int(event["response"]["usage"]["output_tokens"])
