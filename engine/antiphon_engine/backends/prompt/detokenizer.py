"""The detokenizer turns a reply's tokens into text that may be shown, and says when it is over."""

from typing import Any

from antiphon_engine.backends.prompt.chat_messages import any_of
from antiphon_engine.backends.prompt.grammar import Grammars
from antiphon_engine.backends.prompt.template import Prompter
from antiphon_engine.interfaces import UNCONSTRAINED, DecodeOptions, Marked, Token
from antiphon_engine.util import is_looping, partial_mark
from antiphon_protocol.control_text import GATE_MARKS

_BLOCKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>": "<channel|>",
    "<|channel|>analysis": "<|channel|>final<|message|>",
    "<|channel|>final": "<|message|>",
}


class ReasoningFilter:
    def __init__(self, prompt: str = "") -> None:
        # Some templates open the block themselves.
        opened = (end for start, end in _BLOCKS.items() if prompt.rstrip().endswith(start))
        self._awaited = next(opened, None)
        self._held = ""

    def feed(self, text: str) -> str:
        text, shown = self._held + text, ""
        while True:
            marks = [self._awaited] if self._awaited else list(_BLOCKS)
            found = min(((text.find(mark), mark) for mark in marks if mark in text), default=None)
            end = found[0] if found else len(text) - partial_mark(text, marks)
            if not self._awaited:
                shown += text[:end]
            if not found:
                self._held = text[end:]
                return shown
            text = text[end + len(found[1]) :]
            self._awaited = None if self._awaited else _BLOCKS[found[1]]

    def flush(self) -> str:
        return "" if self._awaited else self._held


class DetokenizerFactory:
    """This factory holds what the detokenizers of one model's replies have in common."""

    def __init__(self, prompter: Prompter, generation: Any, vocabulary: int) -> None:
        self.tokenizer, ends = prompter.tokenizer, generation.eos_token_id
        ends = [self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
        self.stops = {token for token in ends if token is not None}
        self.call_syntax = syntax = prompter.call_syntax(self.stops)
        # The marks around a call are left in the text, for the tool loop to find.
        kept = syntax.opener + (syntax.between or "") if syntax else ""
        added = self.tokenizer.added_tokens_decoder.values()
        marks = [t.content for t in added if t.special and t.content not in kept]
        self.control = any_of([*marks, *GATE_MARKS])
        self.grammars = Grammars(self.tokenizer, vocabulary)

    def open(
        self, prompt: str, most_tokens: int, decode_options: DecodeOptions = UNCONSTRAINED
    ) -> "Detokenizer":
        return Detokenizer(self, prompt, most_tokens, decode_options)


class Detokenizer:
    def __init__(
        self, shared: DetokenizerFactory, prompt: str, most_tokens: int, options: DecodeOptions
    ) -> None:
        self._shared, self._most_tokens = shared, most_tokens
        self.constraint = shared.grammars.open(options.grammar) if options.grammar else None
        self._kept = GATE_MARKS if isinstance(options.opening, Marked) else ()  # stay in the text
        self._reasoning = ReasoningFilter(prompt)
        self._tokens: list[int] = []
        self._chars_sent = 0
        self.finished = False

    def add(self, token: int) -> Token:
        stopped = token in self._shared.stops
        text = "" if stopped else self._text_of(token)
        cut_short = len(self._tokens) >= self._most_tokens
        if self.constraint:
            if not stopped:
                self.constraint.take(token)
            whole = stopped or self.constraint.finished
            self.finished = whole or cut_short
            return Token(text, cut_short and not whole)
        text = self._reasoning.feed(text)
        cut_short = cut_short or (not stopped and is_looping(self._tokens, repeats=4, span=64))
        self.finished = stopped or cut_short
        if self.finished:
            text += self._reasoning.flush()
        text = self._shared.control.sub(lambda mark: mark[0] if mark[0] in self._kept else "", text)
        return Token(text, cut_short)

    def _text_of(self, token: int) -> str:
        # A token's text depends on its neighbours, and may be part of a character.
        self._tokens.append(token)
        whole = self._shared.tokenizer.decode(self._tokens, clean_up_tokenization_spaces=False)
        new: str = whole.rstrip("\ufffd")[self._chars_sent :]
        self._chars_sent += len(new)
        return new
