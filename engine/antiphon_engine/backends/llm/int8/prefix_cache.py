"""Finds, among the KV caches of one salt, the one that has read most of a prompt."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from antiphon_engine.backends.llm.int8.llama import KvCache
from antiphon_engine.backends.llm.local_chat import Key
from antiphon_engine.util import shared_prefix

_KEPT_TOKENS = 4_096  # of room, in the caches that are kept after their last use


class PrefixCache:
    """Only the model's worker uses it, so no cache changes while it is compared or copied."""

    def __init__(self) -> None:
        self._salts: WeakKeyDictionary[KvCache, str] = WeakKeyDictionary()
        self._kept: list[KvCache] = []  # the latest used is last

    def longest(self, keys: Sequence[Key], own: KvCache, salt: str) -> tuple[KvCache, int]:
        """Return the best cache and its count of matching positions. `own` wins a tie."""
        others = (cache for cache, each in self._salts.items() if each == salt and cache is not own)
        matches = ((cache, shared_prefix(cache.keys, keys)) for cache in (own, *others))
        best = max(matches, key=lambda match: match[1])
        self._salts[own] = salt
        return best

    def keep(self, cache: KvCache) -> None:
        """Keep a cache that has just been read into, so that the next call can start from it."""
        self._kept = [each for each in self._kept if each is not cache]
        if cache.room <= _KEPT_TOKENS:
            self._kept.append(cache)
        while sum(each.room for each in self._kept) > _KEPT_TOKENS:
            del self._kept[0]
