"""The sampler chooses a reply's tokens as the request says, or else as the model's settings do."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from antiphon_engine.util import Floats
from antiphon_protocol.decoding import Decoding
from antiphon_protocol.errors import ErrorCode, RequestError

_LOWEST_TEMPERATURE = 1e-4  # below it, the scores could overflow
_NEGLIGIBLE = 25.0  # a token so far below the best is a ten-billionth as likely

Logits = torch.Tensor | Floats


@dataclass(frozen=True)
class SamplingParams:
    """These are a `Decoding`'s settings with nothing left open, named and meant as in vLLM."""

    temperature: float = 0.0  # 0 takes the likeliest token
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0


def sampling_params(
    asked: Decoding, generation: Any, temperature: float | None = None
) -> SamplingParams:
    """Fill in a request's gaps from the model's `GenerationConfig`, as transformers reads it.

    `temperature` is the server's own, which comes between the two.
    """
    own: dict[str, Any] = {"repetition_penalty": generation.repetition_penalty or 1.0}
    if generation.do_sample:
        own |= {
            "temperature": float(1 if generation.temperature is None else generation.temperature),
            "top_p": generation.top_p or 1.0,
            "top_k": 50 if generation.top_k is None else generation.top_k,
            "min_p": generation.min_p or 0.0,
        }
    elif (asked.top_p or 1) < 1 or (asked.top_k or 0) > 1 or asked.min_p:
        own["temperature"] = 1.0  # to narrow the choice is to ask for one
    if temperature is not None:
        own["temperature"] = temperature
    fields = own | asked.given()
    if fields.get("temperature", 0) < _LOWEST_TEMPERATURE or fields.get("top_p") == 0:
        fields |= {"temperature": 0.0, "top_p": 1.0}
    return SamplingParams(**fields)


def masked(logits: Logits, allowed: NDArray[np.bool_]) -> Logits:
    """Rule out the tokens that a grammar does not allow."""
    if isinstance(logits, torch.Tensor):
        return logits.masked_fill(~torch.from_numpy(allowed).to(logits.device), -torch.inf)
    return np.where(allowed, logits, np.float32(-np.inf))


def chance_of(token: int, logits: Logits) -> float:
    return float(torch.as_tensor(logits).float().softmax(-1)[token])


class Sampler:
    """A sampler serves one reply, with its own random numbers, so others cannot upset a seed."""

    def __init__(self, settings: SamplingParams, prompt: Iterable[object]) -> None:
        """Whatever in `prompt` is not a token stands for part of a picture or a sound."""
        self._settings = settings
        self._counts = Counter[int]()
        self._generator: torch.Generator | None = None
        self._prompt: set[int] = set()
        self._warpers = []
        if settings.repetition_penalty != 1:
            self._prompt = {key for key in prompt if isinstance(key, int)}
        if settings.top_k > 0:
            self._warpers.append(transformers.TopKLogitsWarper(settings.top_k))
        if settings.top_p < 1:
            self._warpers.append(transformers.TopPLogitsWarper(settings.top_p))
        if settings.min_p:
            self._warpers.append(transformers.MinPLogitsWarper(settings.min_p))

    def sample(self, logits: Logits) -> int:
        settings = self._settings
        if (
            settings.repetition_penalty != 1
            or settings.presence_penalty
            or settings.frequency_penalty
        ):
            logits = self._penalised(torch.as_tensor(logits).to(torch.float32, copy=True))
        token = int(logits.argmax())
        if not math.isfinite(logits[token]):
            cause = "The model's scores are not numbers, so its weights may be damaged."
            raise RequestError(ErrorCode.ENGINE_ERROR, cause)
        if settings.temperature:
            token = self._drawn(torch.as_tensor(logits).float() / settings.temperature)
        self._counts[token] += 1
        return token

    def _penalised(self, scores: torch.Tensor) -> torch.Tensor:
        settings, sampled = self._settings, self._counts
        if (penalty := settings.repetition_penalty) != 1:
            seen = torch.tensor([[*self._prompt, *sampled]], device=scores.device)
            scores = transformers.RepetitionPenaltyLogitsProcessor(float(penalty))(
                seen, scores[None]
            )[0]
        counts = torch.tensor(list(sampled.values()), device=scores.device)
        scores[list(sampled)] -= settings.presence_penalty + settings.frequency_penalty * counts
        return scores

    def _drawn(self, scores: torch.Tensor) -> int:
        if self._generator is None and (seed := self._settings.seed) is not None:
            self._generator = torch.Generator(scores.device).manual_seed(seed % 2**64)
        # To sort a whole vocabulary would take a tenth as long as the model's pass.
        tokens = (scores >= scores.max() - _NEGLIGIBLE).nonzero()[:, 0]
        scores = scores[None, tokens]
        for warper in self._warpers:
            scores = warper(None, scores)
        totals = scores[0].double().softmax(-1).cumsum(-1)
        drawn = torch.rand(1, generator=self._generator, device=scores.device) * totals[-1]
        return int(tokens[torch.searchsorted(totals, drawn, right=True)])
