"""Picks each token as the model's generation settings say."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers


class Picker:
    def __init__(self, generation: Any) -> None:
        self._samples = bool(generation.do_sample)
        self._penalty = None
        if (penalty := generation.repetition_penalty or 1.0) != 1.0:
            self._penalty = transformers.RepetitionPenaltyLogitsProcessor(penalty)
        self._warpers = []
        if self._samples:
            self._warpers = [
                transformers.TemperatureLogitsWarper(float(generation.temperature or 1)),
                transformers.TopKLogitsWarper(generation.top_k or 50),
                transformers.TopPLogitsWarper(generation.top_p or 1.0),
            ]
        self.is_greedy = not (self._samples or self._penalty)

    def pick(self, logits: torch.Tensor, earlier: Sequence[object]) -> int:
        """Whatever in `earlier` is not a token stands for part of a picture."""
        scores = logits[None]
        if self._penalty:
            tokens = [[label for label in earlier if isinstance(label, int)]]
            scores = self._penalty(torch.tensor(tokens, device=logits.device), scores)
        for warper in self._warpers:
            scores = warper(None, scores)
        return int(torch.multinomial(scores.softmax(-1), 1) if self._samples else scores.argmax())
