"""Keeps the attention keys and values of prompts, so that no session reads the same start twice.

A block is found by a digest of all the tokens up to its end, and by the salt of whoever read it.
"""

import hashlib
import itertools
from array import array
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch

from antiphon_engine.interfaces import PUBLIC_SALT

BLOCK = 16  # tokens

_Name = tuple[str, bytes]


class PrefixCache:
    """Only the model's worker uses it. What was used longest ago goes first."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self.size = most_bytes, 0
        self._blocks: OrderedDict[_Name, torch.Tensor] = OrderedDict()

    def find(self, keys: Sequence[object], salts: Iterable[str]) -> list[torch.Tensor]:
        """Return the blocks with which these keys begin. There is a salt for each block."""
        names = map(self._name, _digests(keys), salts)
        held = list(itertools.takewhile(self._blocks.__contains__, names))
        self._touch(held)
        return [self._blocks[name] for name in held]

    def add(
        self, keys: Sequence[object], salts: Iterable[str], export: Callable[[int], torch.Tensor]
    ) -> None:
        """Keep each whole block of these keys. `export` copies the one at a given position."""
        names, size = [], 0
        for index, name in enumerate(map(self._name, _digests(keys), salts)):
            block = self._blocks[name] if name in self._blocks else export(index * BLOCK)
            if (size := size + block.nbytes) > self._most_bytes:
                break
            self.size += block.nbytes * (name not in self._blocks)
            self._blocks[name] = block
            names.append(name)
        self._touch(names)
        while self.size > self._most_bytes:
            self.size -= self._blocks.popitem(last=False)[1].nbytes

    def _name(self, digest: bytes, salt: str) -> _Name:
        return (PUBLIC_SALT if (PUBLIC_SALT, digest) in self._blocks else salt), digest

    def _touch(self, names: Sequence[_Name]) -> None:
        # A block is of no use without those before it, so they must outlast it.
        for name in reversed(names):
            self._blocks.move_to_end(name)


def _digests(keys: Sequence[object]) -> Iterator[bytes]:
    """Yield a digest for each block before the first picture or sound, which are never shared."""
    running = hashlib.sha256()
    for start in range(0, len(keys) - BLOCK + 1, BLOCK):
        tokens = [key for key in keys[start : start + BLOCK] if isinstance(key, int)]
        if len(tokens) < BLOCK:
            return
        running.update(array("q", tokens))
        yield running.digest()
