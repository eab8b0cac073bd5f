"""The KV cache of every conversation lives in pages that are allocated once.

A CUDA graph replays fixed addresses, so the cache cannot grow. A slot of the longest context for
each session would not fit, so a conversation takes as many pages as it has filled.
"""

import contextlib
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from antiphon_engine.backends.llm.local_chat import Key
from antiphon_protocol.errors import ErrorCode, RequestError

PAGE = 256  # tokens
SPARE_PAGE = 0  # belongs to nobody: padding reads and writes it


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


def page_bytes(network: Any) -> int:
    layers, heads, size = _shape(network)
    return 2 * layers * PAGE * heads * size * int(network.dtype.itemsize)


@dataclass(eq=False)
class PageTable:
    """A page table lists one conversation's pages, which are freed once nothing refers to it."""

    keys: list[Key] = field(default_factory=list)  # what each filled place stands for
    pages: list[int] = field(default_factory=list)
    users: int = 0
    last_used: float = 0.0

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self.users += 1
        try:
            yield
        finally:
            self.users, self.last_used = self.users - 1, time.monotonic()

    def keep(self, count: int) -> None:
        del self.keys[count:], self.pages[pages_for(count) :]


class PagePool:
    def __init__(self, network: Any, pages: int) -> None:
        layers, heads, size = _shape(network)
        self.pages = pages
        self.stores = torch.empty(
            (layers, 2, 1 + pages, PAGE, heads, size), dtype=network.dtype, device=network.device
        )
        self.stores[:, :, SPARE_PAGE] = 0
        self._page_tables: weakref.WeakSet[PageTable] = weakref.WeakSet()

    def reserve(self, page_table: PageTable, tokens: int) -> None:
        """Find pages for `tokens`, taking from the longest idle conversations if none are free."""
        if (lacking := pages_for(tokens) - len(page_table.pages)) <= 0:
            return
        self._page_tables.add(page_table)
        held = {page for each in self._page_tables for page in each.pages}
        free = [page for page in range(1, 1 + self.pages) if page not in held]
        idle = [each for each in self._page_tables if not each.users and each is not page_table]
        if len(free) + sum(len(each.pages) for each in idle) < lacking:
            raise RequestError(
                ErrorCode.ENGINE_ERROR,
                "The engine ran out of memory for the contexts of its running replies. Try again.",
            )
        # What they lose is read again when it is needed.
        for each in sorted(idle, key=lambda each: each.last_used):
            if (short := lacking - len(free)) > 0:
                free += each.pages[-short:]
                each.keep(len(each.pages[:-short]) * PAGE)
        for page in free[:lacking]:
            self.stores[:, :, page] = 0  # a mask does not hide a NaN that was left there
            page_table.pages.append(page)


class PoolView:
    """This shows the pool to transformers' attention layers as the cache of one pass."""

    def __init__(self, pool: PagePool, tables: torch.Tensor, places: torch.Tensor) -> None:
        """`tables` has each row's pages, and `places` the index in its context of each token.

        The place of padding is -1.
        """
        self._stores, self._tables = pool.stores, tables
        pages = tables.gather(1, places.clamp(min=0) // PAGE)
        self._new = (pages.masked_fill(places < 0, SPARE_PAGE), places % PAGE)

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, layer: int, *_: Any, **__: Any
    ) -> list[torch.Tensor]:
        whole = []
        for store, new in zip(self._stores[layer], (keys, values), strict=True):
            store[self._new] = new.transpose(1, 2)
            pages = store.index_select(0, self._tables.flatten())
            whole.append(pages.view(len(new), -1, *store.shape[2:]).transpose(1, 2))
        return whole


def _shape(network: Any) -> tuple[int, int, int]:
    text = network.config.get_text_config()
    size = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    return text.num_hidden_layers, text.num_key_value_heads, size
