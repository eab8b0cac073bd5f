"""Trains the tiny pipeline and saves it: `python -m tools.tiny_diffusion OUT_FOLDER`."""

import argparse
import json
import random
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from diffusers import HeliosPipeline

from .clips import SIDE
from .examples import make_examples
from .parts import untrained_parts
from .text import MAX_TOKENS, train_text_encoder
from .transformer import train_transformer
from .vae import train_vae

SEED = 0
EXAMPLES = 2400
INDEX = "model_index.json"
SAMPLING = {
    "width": SIDE,
    "height": SIDE,
    "num_inference_steps": 8,
    "guidance_scale": 1.0,
    "max_sequence_length": MAX_TOKENS,
}


def train() -> Any:
    random.seed(SEED)
    torch.manual_seed(SEED)
    parts = untrained_parts(SEED)
    train_text_encoder(parts["text_encoder"], parts["tokenizer"])
    train_vae(parts["vae"])
    print(f"Drawing and encoding {EXAMPLES} clips", flush=True)
    train_transformer(parts["transformer"], make_examples(parts["vae"], EXAMPLES))
    return HeliosPipeline(**parts)


def save(pipeline: Any, folder: Path) -> None:
    """Puts the index in place last, so that an interrupted run does not look finished."""
    (folder / INDEX).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        pipeline.save_pretrained(scratch)
        (folder / "antiphon.json").write_text(
            json.dumps({"version": 1, "sampling": SAMPLING, "one_size": True}, indent=2) + "\n"
        )
        files = [path for path in Path(scratch).rglob("*") if path.is_file()]
        for path in sorted(files, key=lambda path: path.name == INDEX):
            target = folder / path.relative_to(scratch)
            target.parent.mkdir(exist_ok=True)
            path.replace(target)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tools.tiny_diffusion",
        description="Train a very small Helios pipeline on drawn shapes.",
    )
    parser.add_argument("folder", type=Path, help="where to save the pipeline")
    folder = parser.parse_args().folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(str(error))
    # Operations this small gain little from more threads, and lose much when a core is busy.
    torch.set_num_threads(1)
    started = time.monotonic()
    save(train(), folder)
    print(f"Saved to {folder} after {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main()
