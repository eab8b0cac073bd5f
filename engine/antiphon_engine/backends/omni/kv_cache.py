"""The thinker and the talker each run their decoder over a KV cache of this kind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from antiphon_engine.backends.llm.local_chat import Key, MediaKey
from antiphon_engine.backends.llm.transformers_chat import rolled_back


@dataclass(frozen=True, eq=False)
class MediaRow(MediaKey):
    """A media row is the key of an input that is no token, and carries that input."""

    vector: torch.Tensor
    cell: tuple[int, int] | None = None  # in a picture's grid
    deeper: torch.Tensor | None = None  # what a picture adds after each of the first layers


class CachedDecoder:
    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder
        self._kv_cache = transformers.DynamicCache(config=decoder.config)
        self._positions: list[tuple[int, int, int]] = []  # time, height and width
        self.keys: list[Key] = []

    def keep(self, count: int) -> None:
        del self.keys[count:], self._positions[count:]
        self._kv_cache = rolled_back(self._kv_cache, count, self._decoder.config)

    def read(self, keys: Sequence[Key], vectors: torch.Tensor, **more: Any) -> Any:
        positions = self._positions[-1:] or [(-1, -1, -1)]
        for key in keys:
            cell = (key.cell if isinstance(key, MediaRow) else None) or (0, 0)
            # A picture's cells share one time, and spread from it down and across.
            time = max(positions[-1]) + 1 if cell == (0, 0) else positions[-1][0]
            positions.append((time, time + cell[0], time + cell[1]))
        output = self._decoder(
            inputs_embeds=vectors[None],
            position_ids=torch.tensor(positions[1:], device=vectors.device).T[:, None],
            cache=self._kv_cache,
            use_cache=True,
            **more,
        )
        self.keys += keys
        self._positions += positions[1:]
        return output


def embedded(
    keys: Sequence[Key],
    of_tokens: Callable[[list[int]], torch.Tensor],
    of_rows: Callable[[torch.Tensor], torch.Tensor] = lambda rows: rows,
) -> torch.Tensor:
    vectors = of_tokens([key if isinstance(key, int) else key.token for key in keys])
    if rows := {at: key.vector for at, key in enumerate(keys) if isinstance(key, MediaRow)}:
        vectors[list(rows)] = of_rows(torch.stack(list(rows.values())))
    return vectors
