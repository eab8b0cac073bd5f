"""Guesses a reply's next tokens, for the model to check in the pass that it makes anyway.

A pass is bound by reading the weights, so a few more rows cost little. A wrong guess is dropped,
and so no guess can change a reply.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from antiphon_engine.backends.llm.int8.llama import Int8Llama, KvCache
from antiphon_engine.backends.llm.sampler import chance_of
from antiphon_engine.backends.prompt.chat_messages import any_of
from antiphon_engine.util import shared_prefix

_LONGEST_MATCH, _SHORTEST_MATCH = 4, 2  # tokens
_SEARCHED = 4_096  # tokens
_LEAST_CHANCE = 0.35  # of all the drafted tokens so far, for one more to be worth its time
# The draft model reads only the end of the context, and skips ahead if it has fallen behind.
DRAFT_WINDOW = 512
_FRESH_TOKENS, _MOST_UNREAD, _MOST_TOKENS = 32, 64, DRAFT_WINDOW - 16


def from_context(keys: Sequence[object], most: int) -> list[int]:
    """Return what followed when the latest tokens last came. A longer match is preferred."""
    text = "".join(chr(key + 1) if isinstance(key, int) else "\0" for key in keys[-_SEARCHED:])
    for size in range(_LONGEST_MATCH, _SHORTEST_MATCH - 1, -1):
        if (at := text.rfind(text[-size:], 0, -1)) >= 0:
            following = text[at + size : at + size + most].partition("\0")[0]
            return [ord(each) - 1 for each in following]
    return []


@dataclass
class DraftModel:
    """A draft model is a small one that guesses. It goes by text, so any vocabulary will do."""

    network: Int8Llama
    tokenizer: Any
    target_tokenizer: Any

    def __post_init__(self) -> None:
        unknown = self.target_tokenizer.get_added_vocab().keys() - self.tokenizer.get_vocab().keys()
        self.unknown_marks = re.compile(rf"(?:{any_of([*unknown]).pattern})\s*")


class Drafter:
    """A drafter holds the draft model's cache for one conversation."""

    def __init__(self, model: DraftModel) -> None:
        self._model, self._cache, self._start = model, KvCache(), 0

    def guess(self, keys: Sequence[object], most: int) -> list[int]:
        model, cache = self._model, self._cache
        tokens = self._tokens(keys)
        unread = len(tokens) - shared_prefix(cache.keys, tokens)
        if not 0 < len(tokens) <= _MOST_TOKENS or unread > _MOST_UNREAD:
            self._start = max(0, len(keys) - _FRESH_TOKENS)
            tokens = self._tokens(keys)[-_MOST_TOKENS:]
        if not tokens:
            return []
        del cache.keys[shared_prefix(cache.keys, tokens[:-1]) :]
        new, drafted, chance = tokens[len(cache.keys) :], list[int](), 1.0
        while len(drafted) < most and chance >= _LEAST_CHANCE:
            hidden = model.network.forward([(cache, model.network.embed(new))])
            cache.keys += new
            (logits,) = model.network.logits(hidden)
            new = [int(logits.argmax())]
            drafted, chance = drafted + new, chance * chance_of(new[0], logits)
        text = model.tokenizer.decode(drafted, clean_up_tokenization_spaces=False)
        return _encode(model.target_tokenizer, text)[:most]

    def _tokens(self, keys: Sequence[object]) -> list[int]:
        model, own = self._model, [key for key in keys[self._start :] if isinstance(key, int)]
        text = model.target_tokenizer.decode(own, clean_up_tokenization_spaces=False)
        return _encode(model.tokenizer, model.unknown_marks.sub("", text))


def _encode(tokenizer: Any, text: str) -> list[int]:
    tokens: list[int] = tokenizer.encode(text, add_special_tokens=False, verbose=False)
    return tokens
