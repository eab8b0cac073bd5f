"""A pass runs the network over the pool, for a slice of one prompt or a token each of many."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from antiphon_engine.backends.common.hardware import Replay
from antiphon_engine.backends.llm.paged.kv_cache import (
    PAGE,
    SPARE_PAGE,
    PagePool,
    PageTable,
    PoolView,
    pages_for,
)
from antiphon_engine.scheduling.scheduler import LARGEST_BATCH

_log = logging.getLogger(__name__)
_NARROWEST = 2  # pages in a row of a graph
_MOST_GATHERED = 512  # pages in all rows of a pass: each layer works on a copy of them


@dataclass(frozen=True)
class Row:
    page_table: PageTable  # with room for the token
    token: int
    position: int  # for the rotary embedding, in which a picture may take fewer than its tokens


class Passes:
    def __init__(self, network: Any, pool: PagePool) -> None:
        self._network, self._pool = network, pool
        self._graphs: dict[tuple[int, int], tuple[torch.Tensor, Replay]] = {}

    @property
    def has_graphs(self) -> bool:
        return bool(self._graphs)

    def record(self, recorder: Callable[[Replay], Replay], window: int) -> None:
        """Capture a graph for each shape that `decode` may meet, or else none."""
        widths = {_bucket(max(pages, _NARROWEST)) for pages in range(1, pages_for(window) + 1)}
        heights = {_bucket(rows) for rows in range(1, LARGEST_BATCH + 1)}
        shapes = [(h, w) for h in heights for w in widths if h == 1 or h * w <= _MOST_GATHERED]
        try:
            # The largest first, so that the others fit in its working memory.
            for shape in sorted(shapes, key=lambda shape: -shape[0] * shape[1]):
                feed = _feed([], *shape).to(self._network.device)
                self._graphs[shape] = feed, recorder(functools.partial(self._step, feed))
        except Exception as error:
            self._graphs.clear()
            cause = str(error).partition("\n")[0]
            _log.warning("No CUDA graph could be made, and --no-cuda-graphs tries none: %s", cause)

    def read(
        self, page_table: PageTable, tokens: list[int], positions: torch.Tensor, **pictures: Any
    ) -> torch.Tensor:
        """Put tokens after those in the page table, and return the last one's logits."""
        start, end = len(page_table.keys), len(page_table.keys) + len(tokens)
        table, places = torch.tensor([page_table.pages[: pages_for(end)]]), torch.arange(start, end)
        given = (torch.tensor([tokens]), positions, places[None], table)
        logits = self._forward(*(each.to(self._network.device) for each in given), **pictures)
        return logits[0].float()

    def decode(self, rows: Sequence[Row]) -> list[torch.Tensor]:
        logits: dict[PageTable, torch.Tensor] = {}
        for group, width in _groups(rows):
            if self._graphs:
                shape = _bucket(len(group)), _bucket(max(width, _NARROWEST))
                feed, replay = self._graphs[shape]
                feed.copy_(_feed(group, *shape))
                result = replay()
            else:
                result = self._step(_feed(group, len(group), width).to(self._network.device))
            copied = result.to(torch.float32, copy=True)
            logits |= {row.page_table: copied[at] for at, row in enumerate(group)}
        for row in rows:  # only now, so that a pass that raises has changed nothing
            row.page_table.keys.append(row.token)
        return [logits[row.page_table] for row in rows]

    def _step(self, feed: torch.Tensor) -> torch.Tensor:
        return self._forward(*feed.split([1, 1, 1, feed.shape[1] - 3], dim=1))

    def _forward(
        self,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        places: torch.Tensor,
        tables: torch.Tensor,
        **pictures: Any,
    ) -> torch.Tensor:
        """A graph replays this, so it must never read a tensor's value."""
        network = self._network
        later = torch.arange(tables.shape[1] * PAGE, device=tables.device) > places[..., None]
        mask = torch.zeros_like(later, dtype=network.dtype).masked_fill_(later, -torch.inf)
        logits: torch.Tensor = network(
            input_ids=tokens,
            position_ids=positions,
            attention_mask=mask[:, None],
            cache=PoolView(self._pool, tables, places),
            use_cache=True,
            logits_to_keep=1,
            **pictures,
        ).logits
        return logits[:, -1]


def _feed(rows: Sequence[Row], height: int, width: int) -> torch.Tensor:
    """Put all that a step needs in one tensor, so that it crosses to the device in one copy."""
    lines = [
        [row.token, row.position, len(row.page_table.keys), *row.page_table.pages] for row in rows
    ]
    lines += [[0, 0, 0]] * (height - len(rows))
    return torch.tensor([line + [SPARE_PAGE] * (3 + width - len(line)) for line in lines])


def _groups(rows: Sequence[Row]) -> Iterator[tuple[list[Row], int]]:
    """Every row of a pass is as wide as the widest, so long contexts go with fewer others."""
    left = sorted(rows, key=lambda row: -len(row.page_table.pages))
    while left:
        width = len(left[0].page_table.pages)
        count = max(1, _MOST_GATHERED // _bucket(width))
        yield left[:count], width
        left = left[count:]


def _bucket(size: int) -> int:
    return 1 << (size - 1).bit_length()
