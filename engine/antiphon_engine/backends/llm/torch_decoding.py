"""What the language models that run on torch share: their cache, and a grammar's mask."""

from typing import Any

import torch
import transformers
from transformers.cache_utils import DynamicLayer

from antiphon_engine.backends.prompt.detokenizer import Detokenizer

# A vision tower, or a whole prompt with pictures, is one step, and may be on a CPU.
STEP_LIMIT_SECONDS = 600.0


def has_full_attention(config: Any) -> bool:
    """Sliding windows and recurrent layers cannot be rolled back."""
    layers = transformers.DynamicCache(config=config).layers
    return all(type(each) is DynamicLayer for each in layers)


def rolled_back(cache: Any, kept: int, config: Any) -> Any:
    """The cache with only its first `kept` places; a new one, if that is none."""
    if not kept:
        return transformers.DynamicCache(config=config)
    # Layer by layer, since a pass that raised may have left them unequal.
    for layer in cache.layers:
        if excess := layer.get_seq_length() - kept:
            layer.crop(-excess)
    return cache


def constrained(scores: torch.Tensor, detokenizer: Detokenizer) -> torch.Tensor:
    if detokenizer.constraint is None:
        return scores
    allowed = torch.from_numpy(detokenizer.constraint.allowed()).to(scores.device)
    return scores.masked_fill(~allowed, -torch.inf)
