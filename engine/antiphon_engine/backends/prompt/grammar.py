"""This module holds decoding to a grammar, with llguidance."""

import re
from typing import Any

import llguidance
import llguidance.hf
import numpy as np
from numpy.typing import NDArray

from antiphon_engine.interfaces import GrammarError
from antiphon_engine.util import is_looping

_MOST_TOKENS = 1_024  # after which whatever is open is closed
_LONGEST_RUN = 16  # tokens, since one step reads them all
# An error points into the grammar that was made from a schema, which the user has never seen.
_POSITIONS = re.compile(r"\Aat .*?: (failed to compile JSON schema: )?|\n +\d+ \| .*", re.DOTALL)
_TYPES = "Use string, number, integer, boolean, array, object or null."


class Grammars:
    def __init__(self, tokenizer: Any, size: int) -> None:
        """`size` is the number of logits, which may be more than the tokenizer has tokens."""
        self._size = size
        self._tokenizer = None
        if tokenizer.is_fast:
            self._tokenizer = llguidance.hf.from_tokenizer(tokenizer, max(size, len(tokenizer)))
        # In this order: in a string only the quote closes anything, and outside one it is refused.
        marks = (tokenizer.convert_tokens_to_ids(mark) for mark in '"}],')
        self._closers = [mark for mark in marks if mark is not None]

    def open(self, grammar: str) -> "Constraint":
        if self._tokenizer is None:
            raise GrammarError("tools need a model with a tokenizer.json")
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        return Constraint(matcher, self._size, self._closers)


class Constraint:
    """A constraint follows one reply through its grammar, and says which tokens may come next."""

    def __init__(self, matcher: llguidance.LLMatcher, size: int, closers: list[int]) -> None:
        self._matcher, self._size, self._closers = matcher, size, closers
        self._tokens: list[int] = []
        self._check()

    @property
    def finished(self) -> bool:
        return self._matcher.is_stopped()

    def allowed(self) -> NDArray[np.bool_]:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._check()
        mask = np.unpackbits(bits, count=self._size, bitorder="little").view(np.bool_)
        # A grammar does not make a string or a list end, and a small model may never end one.
        if len(self._tokens) > _MOST_TOKENS or is_looping(self._tokens, repeats=4, span=32):
            for closer in self._closers:
                if mask[closer]:
                    return np.asarray(np.arange(self._size) == closer)
        return mask

    def fixed(self) -> list[int]:
        """Return the tokens that must come next, up to the next choice."""
        return [] if self.finished else self._matcher.compute_ff_tokens()[:_LONGEST_RUN]

    def take(self, token: int) -> None:
        self._tokens.append(token)
        self._matcher.consume_token(token)
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = " ".join(_POSITIONS.sub("", self._matcher.get_error()).split())[:300]
            raise GrammarError(f"{cause}. {_TYPES}" if cause.startswith("Invalid type") else cause)
