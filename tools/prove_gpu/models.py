"""Builds the presets' architectures with random weights: at their real sizes on a GPU, else tiny.

Random weights would babble bytes and never stop. So the vocabularies are of made-up words, and
Whisper is set to write one sentence of them. That changes nothing in what a pass costs.
"""

import contextlib
import itertools
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from antiphon_engine.backends.common import hardware
from tools import random_kokoro, random_models

TRANSCRIPT_WORDS = 10
_QWEN = {"head_dim": 128, "num_key_value_heads": 8, "tie_word_embeddings": True}
_QWEN |= {"vocab_size": 151_936, "max_position_embeddings": 262_144}
_TOWER = {"depth": 24, "hidden_size": 1024, "intermediate_size": 4096, "num_heads": 16}
_LARGE_TOWER = {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16}
_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
_TURBO = {"d_model": 1280, "encoder_layers": 32, "decoder_layers": 4}
_TURBO |= {"attention_heads": 20, "ffn_dim": 5120}
_WHISPER_WORDS, _CHAT_WORDS, _TINY_WORDS = 51_602, 151_000, 4_000
_SAMPLING: dict[str, Any] = {"do_sample": True, "temperature": 0.7, "top_k": 20, "top_p": 0.8}


def _decoder(width: int, wide: int, layers: int, heads: int) -> dict[str, Any]:
    sizes = {"hidden_size": width, "intermediate_size": wide}
    return _QWEN | sizes | {"num_hidden_layers": layers, "num_attention_heads": heads}


_QWEN3_VL: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "8gb": (_decoder(2048, 6144, 28, 16), _TOWER | {"deepstack_visual_indexes": [5, 11, 17]}),
    "24gb": (_decoder(2560, 9728, 36, 32), _TOWER | {"deepstack_visual_indexes": [5, 11, 17]}),
    "80gb": (
        _decoder(2048, 6144, 48, 32)
        | _EXPERTS
        | {"num_key_value_heads": 4, "tie_word_embeddings": False},
        _LARGE_TOWER | {"deepstack_visual_indexes": [8, 16, 24]},
    ),
}


def words(count: int) -> list[str]:
    """Returns words that espeak can say. One in eight ends a clause."""
    consonants, vowels = "bdfghjklmnprstvwyz", "aeiou"
    shape = itertools.product(consonants, vowels, consonants, vowels, [*consonants, ""])
    chosen = random.Random(0).sample(list(map("".join, shape)), count)
    return [word + {7: ",", 15: "."}.get(at % 16, "") for at, word in enumerate(chosen)]


def chat_parts(preset: str, *, is_real: bool) -> tuple[Any, Any, Any, Any]:
    """Returns the class, config, image processor and tokenizer of a preset's chat model."""
    if preset == "12gb":  # SmolLM3-3B, whose sizes are its config's defaults
        tokenizer = random_models.byte_tokenizer(words(_TINY_WORDS))
        tokenizer.chat_template = random_models.chat_template()
        tiny = random_models.DECODER | {"vocab_size": len(tokenizer), "pad_token_id": None}
        config = transformers.SmolLM3Config(**{} if is_real else tiny)
        return transformers.AutoModelForCausalLM, config, None, tokenizer
    text, tower = _QWEN3_VL[preset]
    if not is_real:
        experts = random_models.EXPERTS if "num_experts" in text else {}
        text, tower = random_models.DECODER | experts, random_models.TOWER
    pixels, count = (4096**2, _CHAT_WORDS) if is_real else (128**2, _TINY_WORDS)
    parts = random_models.qwen3_vl_parts(text, tower, pixels, words(count))
    return transformers.AutoModelForImageTextToText, *parts


@contextlib.contextmanager
def building_on(device: str) -> Iterator[None]:
    """Has new weights made on the device itself, in the precision that it would load them in."""
    if device == "cuda":
        torch.set_default_dtype(hardware.half_precision(transformers.PreTrainedConfig()))
    try:
        with torch.device(device):
            yield
    finally:
        torch.set_default_dtype(torch.float32)


def voice(folder: Path, device: str) -> Path:
    if found := list(folder.glob("voice/voices/*.bin")):
        return found[0]
    return random_kokoro.save(
        folder / "voice", random_kokoro.FULL_WIDTH if device == "cuda" else 16
    )


def serve_flags(folder: Path, device: str) -> list[str]:
    """Saves the models of the 24gb preset, unless they are there, and returns flags for them."""
    model, asr, is_real = folder / "model", folder / "asr", device == "cuda"
    if not asr.exists():
        auto, config, *parts = chat_parts("24gb", is_real=is_real)
        sizes, count = (_TURBO, _WHISPER_WORDS) if is_real else (random_models.WHISPER, _TINY_WORDS)
        with building_on(device):
            random_models.save(model, auto, config, *parts, **_SAMPLING)
            random_models.whisper(asr, sizes, words(count), _write_one_sentence)
    return [f"--model={model}", f"--asr={asr}", f"--voice={voice(folder, device)}"]


@torch.no_grad()
def _write_one_sentence(whisper: Any) -> None:
    """Makes each position's embedding so like the next word's that nothing else decides."""
    decoder, first_word, lead = whisper.model.decoder, 256, 3
    sentence = [first_word] * lead + [*range(first_word + 16 - TRANSCRIPT_WORDS, first_word + 16)]
    places = len(decoder.embed_positions.weight)
    wanted = sentence + [whisper.config.eos_token_id] * (places - len(sentence))
    torch.nn.init.normal_(decoder.embed_tokens.weight, std=whisper.config.init_std)
    directions = torch.nn.functional.normalize(decoder.embed_tokens.weight[wanted])
    decoder.embed_positions.weight[:] = directions * 3_000
    decoder.layer_norm.weight[:] = 3
