"""One decoder's cache, and what stands at each of its places. Thinker and talker have one each."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers

from antiphon_engine.backends.llm.torch_decoding import rolled_back
from antiphon_engine.util import shared_prefix


@dataclass(frozen=True, eq=False)
class MediaRow:
    """An input that is no token. Rows equal only themselves, so no picture passes for another."""

    vector: torch.Tensor
    cell: tuple[int, int] | None = None  # in a picture's grid
    deeper: torch.Tensor | None = None  # what a picture adds after each of the first layers


Slot = int | MediaRow


class Reader:
    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder
        self._cache = transformers.DynamicCache(config=decoder.config)
        self._positions: list[tuple[int, int, int]] = []  # time, height and width
        self.slots: list[Slot] = []

    def roll_back(self, wanted: Sequence[Slot]) -> None:
        """Keep only what `wanted` begins with."""
        kept = shared_prefix(self.slots, wanted)
        del self.slots[kept:], self._positions[kept:]
        self._cache = rolled_back(self._cache, kept, self._decoder.config)

    def catch_up(
        self, wanted: Sequence[Slot], read: Callable[[Sequence[Slot]], torch.Tensor]
    ) -> Generator[None, Any, torch.Tensor | None]:
        """Have the rest of `wanted` read, a slice to a step. Returns what the last `read` did."""
        size, state = 32 if self._decoder.device.type == "cpu" else 512, None
        for start in range(len(self.slots), len(wanted), size):
            if state is not None:
                yield None
            state = read(wanted[start : start + size])
        return state

    def read(self, slots: Sequence[Slot], vectors: torch.Tensor, **more: Any) -> Any:
        positions = self._positions[-1:] or [(-1, -1, -1)]
        for slot in slots:
            cell = (slot.cell if isinstance(slot, MediaRow) else None) or (0, 0)
            # A picture's cells share one time, and spread from it down and across.
            time = max(positions[-1]) + 1 if cell == (0, 0) else positions[-1][0]
            positions.append((time, time + cell[0], time + cell[1]))
        output = self._decoder(
            inputs_embeds=vectors[None],
            position_ids=torch.tensor(positions[1:], device=vectors.device).T[:, None],
            cache=self._cache,
            use_cache=True,
            **more,
        )
        self.slots += slots
        self._positions += positions[1:]
        return output


def embedded(
    slots: Sequence[Slot],
    of_tokens: Callable[[list[int]], torch.Tensor],
    of_rows: Callable[[torch.Tensor], torch.Tensor] = lambda rows: rows,
) -> torch.Tensor:
    vectors = of_tokens([0 if isinstance(slot, MediaRow) else slot for slot in slots])
    if rows := {at: slot.vector for at, slot in enumerate(slots) if isinstance(slot, MediaRow)}:
        vectors[list(rows)] = of_rows(torch.stack(list(rows.values())))
    return vectors
