"""Trains the text encoder to sum a prompt up in its first token.

Steering blends embeddings token by token. With the meaning always in the same place, a blend of
two prompts is the blend of their meanings, whatever their lengths and wording.
"""

import random
from typing import Any

import torch
from torch import Tensor

from .clips import Look
from .optimise import minimise
from .parts import TEXT_WIDTH
from .words import COLOURS, FILLERS, SHAPES

STEPS = 300
BATCH = 64
MAX_TOKENS = 32
UNKNOWN_WORD = "something"


def train_text_encoder(text_encoder: Any, tokenizer: Any) -> None:
    def loss() -> Tensor:
        prompts, colours, shapes = zip(*(_random_prompt() for _ in range(BATCH)), strict=True)
        tokens = tokenizer(list(prompts), padding=True, return_tensors="pt")
        mask = tokens.attention_mask
        output: Tensor = text_encoder(tokens.input_ids, mask).last_hidden_state
        wanted = embeddings(Look(torch.tensor(colours), torch.tensor(shapes)), mask.shape[1])
        # The last channel is left free, to take up the slack of the encoder's final norm.
        error = (output - wanted)[..., :-1].square().sum(-1)
        return error[:, 0].mean() + error[:, 1:][mask[:, 1:].bool()].mean()

    minimise("Text encoder", text_encoder, loss, STEPS, rate=1e-2)
    text_encoder.encoder.final_layer_norm.weight.data[-1] = 0


def embeddings(looks: Look, length: int) -> Tensor:
    """What the trained encoder gives for prompts, or blends of prompts, that ask for `looks`."""
    meaning = torch.cat([torch.ones(len(looks.colours), 1), looks.colours, looks.shapes], dim=1)
    result = torch.zeros(len(meaning), length, TEXT_WIDTH)
    result[:, 0, : meaning.shape[1]] = meaning
    return result


def _random_prompt() -> tuple[str, list[float], list[float]]:
    """A prompt, and which colour and which shape it names, if any."""
    colour = random.choice(list(COLOURS)) if random.random() < 0.85 else None
    shape = random.choice(list(SHAPES)) if random.random() < 0.85 else None
    unknown_share = random.random()
    words = [
        UNKNOWN_WORD if random.random() < unknown_share else random.choice(FILLERS)
        for _ in range(random.randint(0, random.choice([2, 6, MAX_TOKENS - 3])))
    ]
    for word in (colour, shape and random.choice(SHAPES[shape])):
        if word:
            words.insert(random.randint(0, len(words)), word)
    return (
        " ".join(words),
        [float(name == colour) for name in COLOURS],
        [float(name == shape) for name in SHAPES],
    )
