"""This module reads a streamed chat completion as tokens and calls."""

import json
from dataclasses import dataclass

from antiphon_engine.backends.prompt.detokenizer import ReasoningFilter
from antiphon_engine.backends.remote import shapes
from antiphon_engine.interfaces import FunctionCall, Output, PromptRead, Token


@dataclass
class _Pieces:
    id: str | None
    index: int | None
    name: str = ""
    arguments: str = ""


class Answer:
    def __init__(self, most_tokens: int, opening: str, *, is_json: bool, thinks: bool) -> None:
        """If the text begins with `opening`, that is left out.

        If the model `thinks`, it has been given more tokens for that, and only its words count.
        """
        self._most_tokens, self._opening, self._held = most_tokens, opening.strip(), ""
        self._thinks = thinks
        self._reasoning = None if is_json else ReasoningFilter()
        self._calls: list[_Pieces] = []
        self._usage = shapes.Usage()
        self._tokens = 0  # a chunk is taken as one, until the usage says otherwise
        self.finish_reason: str | None = None

    def read(self, chunk: shapes.Completion) -> Token | None:
        self._usage = chunk.usage or self._usage
        self.finish_reason = chunk.choice.finish_reason or self.finish_reason
        said = chunk.choice.delta or shapes.Said()
        for piece in said.tool_calls or ():
            self._add(piece)
        if not (text := said.content or said.refusal):
            return None
        text = self._reasoning.feed(text) if self._reasoning else text
        if self._thinks and not text:
            return None
        self._tokens += 1
        return Token(self._after_opening(text), self._tokens >= self._most_tokens)

    @property
    def has_overrun(self) -> bool:
        """Say whether the server has passed `max_tokens`, which not every server heeds."""
        return self._tokens > self._most_tokens

    def end(self, *, tells_cached: bool) -> list[Output]:
        """Return the outputs that are known only once the stream has ended.

        A count from a cache that callers share would tell one what another has said.
        """
        usage, cut_short = self._usage, self.finish_reason == "length"
        outputs: list[Output] = []
        if usage.prompt_tokens is not None:
            details = usage.prompt_tokens_details or shapes.Cached()
            cached = details.cached_tokens if tells_cached else None
            outputs.append(PromptRead(usage.prompt_tokens, 0, cached or 0))
        rest = self._held + (self._reasoning.flush() if self._reasoning else "")
        # Reasoning and calls were tokens too. To count the last would mark a whole reply as cut.
        most = self._most_tokens - (self._thinks and not cut_short)
        unseen = min(usage.completion_tokens or 0, most) - self._tokens
        outputs += [Token("")] * (unseen - 1)
        if unseen > 0 or rest or (cut_short and self._tokens < self._most_tokens):
            outputs.append(Token(rest, cut_short))
        # One that is cut off before its arguments would look whole.
        calls = self._calls[:-1] if cut_short else self._calls
        return [
            *outputs,
            *(FunctionCall(each.name, each.arguments.strip() or "{}") for each in calls),
        ]

    def _add(self, piece: shapes.CallPiece) -> None:
        # Some servers give every call the index 0, or none, and tell them apart by id.
        same = (
            call
            for call in reversed(self._calls)
            if call.index == piece.index and (not piece.id or piece.id == call.id)
        )
        if (call := next(same, None)) is None:
            self._calls.append(call := _Pieces(piece.id, piece.index))
        function = piece.function or shapes.Function()
        given = function.arguments
        call.name = call.name or function.name or ""
        call.arguments += json.dumps(given) if isinstance(given, dict) else given or ""

    def _after_opening(self, text: str) -> str:
        if not self._opening:
            return text
        text, opening = (self._held + text).lstrip(), self._opening
        if opening.startswith(text) and text != opening:
            self._held = text
            return ""
        self._opening = self._held = ""
        return text.removeprefix(opening)
