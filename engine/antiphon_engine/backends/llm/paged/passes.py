"""A pass runs the network over the pool, for a slice of a prompt or a token, each of many calls."""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.nn.functional import pad

from antiphon_engine.backends.common.cuda_graphs import Replay
from antiphon_engine.backends.llm.local_chat import Key
from antiphon_engine.backends.llm.paged.kv_cache import (
    PAGE,
    SPARE_PAGE,
    PagePool,
    PageTable,
    PoolView,
    pages_for,
)
from antiphon_engine.backends.llm.vision import encodings_of
from antiphon_engine.interfaces import Picture
from antiphon_engine.scheduling.scheduler import LARGEST_BATCH

_log = logging.getLogger(__name__)
_NARROWEST = 2  # pages in a row of a graph
# Pages in all rows of a pass: each layer works on a copy of them. For a prompt, attention then
# copies them again for each head that shares them.
_MOST_GATHERED, _MOST_GATHERED_TO_READ = 512, 128


@dataclass(frozen=True)
class Row:
    page_table: PageTable  # with room for the token
    token: int
    position: int  # for the rotary embedding, in which a picture may take fewer than its tokens


@dataclass(frozen=True)
class Slice:
    page_table: PageTable  # with room for the tokens
    keys: list[Key]
    tokens: list[int]
    positions: torch.Tensor  # [1, token], or [axis, 1, token] where pictures have rows and columns
    pictures: list[Picture]


_Member = TypeVar("_Member", Row, Slice)


class Passes:
    def __init__(self, network: Any, pool: PagePool) -> None:
        self._network, self._pool = network, pool
        # A small card has a small pool, and as little memory to work in.
        self._most_pages = min(_MOST_GATHERED, max(_bucket(pool.pages), _NARROWEST * LARGEST_BATCH))
        self._graphs: dict[tuple[int, int], tuple[torch.Tensor, Replay]] = {}

    @property
    def has_graphs(self) -> bool:
        return bool(self._graphs)

    def record(self, recorder: Callable[[Replay], Replay], window: int) -> None:
        """Capture a graph for each shape that `decode` may meet, or else none."""
        widths = {_bucket(max(pages, _NARROWEST)) for pages in range(1, pages_for(window) + 1)}
        heights = {_bucket(rows) for rows in range(1, LARGEST_BATCH + 1)}
        shapes = [(h, w) for h in heights for w in widths if h == 1 or h * w <= self._most_pages]
        try:
            # The largest first, so that the others fit in its working memory.
            for shape in sorted(shapes, key=lambda shape: -shape[0] * shape[1]):
                feed = _feed([], *shape).to(self._network.device)
                self._graphs[shape] = feed, recorder(functools.partial(self._step, feed))
        except Exception as error:
            self._graphs.clear()
            cause = str(error).partition("\n")[0]
            _log.warning("No CUDA graph could be made, and --no-cuda-graphs tries none: %s", cause)

    def read(self, slices: Sequence[Slice]) -> list[torch.Tensor]:
        """Put each slice after what its page table holds, and return its last token's logits."""
        logits: dict[PageTable, torch.Tensor] = {}
        for group, _ in _groups(slices, min(self._most_pages, _MOST_GATHERED_TO_READ)):
            pictures = [picture for each in group for picture in each.pictures]
            given = (each.to(self._network.device) for each in _padded(group))
            result = self._forward(*given, **(encodings_of(pictures) if pictures else {})).float()
            logits |= {each.page_table: result[at] for at, each in enumerate(group)}
        for each in slices:  # only now, so that a pass that raises has changed nothing
            each.page_table.keys += each.keys
        return [logits[each.page_table] for each in slices]

    def decode(self, rows: Sequence[Row]) -> list[torch.Tensor]:
        logits: dict[PageTable, torch.Tensor] = {}
        for group, width in _groups(rows, self._most_pages):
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
        # Padding attends to the first place, since a row with nothing to attend to is NaN.
        seen = places.clamp(min=0)[..., None]
        later = torch.arange(tables.shape[1] * PAGE, device=tables.device) > seen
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


def _padded(slices: Sequence[Slice]) -> list[torch.Tensor]:
    """Return the tokens, positions, places and tables. Padding comes first, so the ends align."""
    longest = max(len(each.tokens) for each in slices)
    width = max(pages_for(len(each.page_table.keys) + len(each.tokens)) for each in slices)
    tokens, positions, places, tables = [], [], [], []
    for each in slices:
        start, lead = len(each.page_table.keys), longest - len(each.tokens)
        tokens.append([0] * lead + each.tokens)
        positions.append(pad(each.positions, (lead, 0)))
        places.append([-1] * lead + [*range(start, start + len(each.tokens))])
        tables.append((each.page_table.pages + [SPARE_PAGE] * width)[:width])
    joined = torch.cat(torch.broadcast_tensors(*positions), dim=-2)
    return [torch.tensor(tokens), joined, torch.tensor(places), torch.tensor(tables)]


def _groups(rows: Sequence[_Member], most_pages: int) -> Iterator[tuple[list[_Member], int]]:
    """Every row of a pass is as wide as the widest, so long contexts go with fewer others."""
    left = sorted(rows, key=lambda row: -len(row.page_table.pages))
    while left:
        width = len(left[0].page_table.pages)
        count = max(1, most_pages // _bucket(width))
        yield left[:count], width
        left = left[count:]


def _bucket(size: int) -> int:
    return 1 << (size - 1).bit_length()
