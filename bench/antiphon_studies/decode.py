"""Compares one sequence's time for a token with memory's limit, transformers and llama.cpp."""

import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
import numpy as np
import torch
import transformers

from antiphon_protocol.process.options import ModelOptions
from antiphon_studies import others, report, solo

_MESSAGES = [{"role": "user", "content": "Write a long story about a fox who learns to sail."}]
_TOKENS, _ROUNDS = 64, 5


def run(flags: list[str]) -> None:
    name = ModelOptions(preset="small").model
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=torch.float32)
    parts = (model.model.text_model.layers, model.lm_head)
    size = sum(weight.numel() for part in parts for weight in part.parameters())  # a byte each
    with solo.serving(flags) as (_, own), others.llama_server(name) as llama:
        ours = own.http
        ways = {
            "Antiphon": lambda: _served(ours),
            "Reading the weights once": _reader(size),
            "transformers, float32": _plain(name, model),
            "llama.cpp, Q8_0": lambda: _served(llama),
        }
        rounds = [[_after_a_rest(way) for way in ways.values()] for _ in range(_ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    for label, seconds in zip(ways, medians, strict=True):
        report.row(label, f"{seconds * 1000:.1f} ms, {seconds / medians[0]:.2f} x Antiphon's")
    report.row("Memory", f"{size / medians[1] / 1e9:.1f} GB/s, for {size / 1e6:.0f} MB")


def _after_a_rest(way: Callable[[], float]) -> float:
    time.sleep(1)  # for the last one's threads to stop spinning
    return way()


def _served(url: str) -> float:
    """From the first piece of text to the last."""
    body = {"model": "any", "messages": _MESSAGES, "max_tokens": _TOKENS, "stream": True}
    with httpx.stream("POST", f"{url}/v1/chat/completions", json=body, timeout=120) as response:
        lines = (line for line in response.iter_lines() if '"content":"' in line)
        times = [time.monotonic() for line in lines if '"content":""' not in line]
    return (times[-1] - times[0]) / (len(times) - 1)


def _plain(name: str, model: Any) -> Callable[[], float]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    prompt: Any = tokenizer.apply_chat_template(
        _MESSAGES, add_generation_prompt=True, return_tensors="pt"
    )

    def seconds(tokens: int) -> float:
        began = time.monotonic()
        model.generate(**prompt, min_new_tokens=tokens, max_new_tokens=tokens, use_cache=True)
        return time.monotonic() - began

    return lambda: (seconds(_TOKENS // 2 + 1) - seconds(1)) / (_TOKENS // 2)


def _reader(size: int) -> Callable[[], float]:
    """Every core reads its share of that many bytes, at its best of ten tries."""
    shares = np.array_split(np.ones(size // 4, np.float32), os.cpu_count() or 1)

    def seconds(pool: ThreadPoolExecutor) -> float:
        began = time.monotonic()
        list(pool.map(np.max, shares))
        return time.monotonic() - began

    def best() -> float:
        with ThreadPoolExecutor(len(shares)) as pool:
            return min(seconds(pool) for _ in range(10))

    return best
