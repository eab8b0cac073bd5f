"""The prompter turns a context into the text of a prompt, through the model's chat template."""

import itertools
import json
import re
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np

from antiphon_engine.backends.prompt.call_syntax import call_syntax
from antiphon_engine.backends.prompt.chat_messages import MessageRenderer, any_of, defused, layouts
from antiphon_engine.interfaces import (
    UNCONSTRAINED,
    CallSyntax,
    DecodeOptions,
    Picture,
    PromptMessage,
)
from antiphon_engine.util import Floats, shared_prefix
from antiphon_protocol.control_text import GATE_MARKS
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.link import Tool, ToolUse

_UNFINISHED = "\ue000unfinished\ue000"
# SmolLM3's template acts on these anywhere in the instructions, as in "example.com/thinking".
_SWITCHES = ("/think", "/system_override")
_NUMBER_MARK = f"{secrets.randbits(64)}"  # in digits, which no template changes or escapes
_NUMBERED = re.compile(rf"{_NUMBER_MARK}(\d{{9}})")


@dataclass(frozen=True)
class ChoiceTokens:
    """These are the tokens that two kinds of answer share, and those at which they part."""

    shared: list[int]
    yes: list[int]
    no: list[int]

    def chance(self, logits: Floats) -> float:
        yes, no = (np.logaddexp.reduce(logits[side]) for side in (self.yes, self.no))
        return float(np.exp(yes - np.logaddexp(yes, no)))


class _Outline:
    """An outline has a number for each text, which shows what a template leaves out or moves.

    The texts themselves would not: one may be part of another, or of the template's own words.
    """

    def __init__(self, messages: Sequence[PromptMessage]) -> None:
        self._count = 0
        self._in_turns: list[int] = []
        self.messages = [
            # Instructions have a place of their own, such as beside the user's last words.
            PromptMessage(
                each.role, [self._part(p, at > 0 or each.role != "system") for p in each.parts]
            )
            for at, each in enumerate(messages)
        ]

    def is_shown_in(self, prompt: str) -> bool:
        places = {int(found[1]): found.start() for found in _NUMBERED.finditer(prompt)}
        if len(places) < self._count:
            return False
        return all(places[a] < places[b] for a, b in itertools.pairwise(self._in_turns))

    def _part(self, part: str | Picture | ToolUse, is_turn: bool) -> str | Picture | ToolUse:
        if isinstance(part, ToolUse):
            arguments = json.dumps({"key": self._number()})
            return ToolUse(part.id, part.name, arguments, part.output and self._number())
        if isinstance(part, Picture) or not part:
            return part
        if is_turn:
            self._in_turns.append(self._count)
        return self._number()

    def _number(self) -> str:
        self._count += 1
        return f"{_NUMBER_MARK}{self._count - 1:09}"


class Prompter:
    def __init__(self, tokenizer: Any, template: str, window: int, *, sees: bool) -> None:
        self.tokenizer, self.window = tokenizer, window
        self._template, self.sees = template, sees
        added = tokenizer.added_tokens_decoder.values()
        marks = [t.content for t in added if t.special or re.fullmatch(r"[<\[].+[>\]]", t.content)]
        switches = [each for each in _SWITCHES if f'"{each}"' in template]
        self._control = any_of([*marks, *switches, *GATE_MARKS])
        self._call_marks: list[str] = []
        self._renderer = MessageRenderer(self._control, sees=sees)
        self.render([PromptMessage("user", ["Hello"])])  # a broken template should stop start-up

    def call_syntax(self, stops: Collection[int]) -> CallSyntax | None:
        syntax = call_syntax(self._apply, [self.tokenizer.decode([stop]) for stop in stops])
        self._renderer.calls_together = syntax is not None and syntax.between is not None
        if syntax:
            around = [syntax.opener, syntax.middle, syntax.closer, syntax.between or ""]
            self._call_marks = self._control.findall(" ".join(around))
        return syntax

    def render(
        self, messages: Sequence[PromptMessage], decode_options: DecodeOptions = UNCONSTRAINED
    ) -> str:
        first = next((at for at, each in enumerate(messages) if each.role != "system"), None)
        if decode_options.tools and first is not None and messages[first].role == "assistant":
            # Some templates put the tools in the first message, and take it to be the user's.
            messages = [*messages[:first], PromptMessage("user", [""]), *messages[first:]]
        prompt = self._whole(messages, decode_options.tools)
        # With tools, an opening is the model's own. It means a call's marks, and may echo others.
        meant = self._call_marks if decode_options.tools else ()
        return prompt + defused(decode_options.opening, self._control, meant)

    def render_unfinished(
        self, messages: Sequence[PromptMessage], decode_options: DecodeOptions = UNCONSTRAINED
    ) -> str:
        """Return the start of any prompt that adds to the opening, or else to the last message."""
        if decode_options.opening or decode_options.is_whole:
            return self.render(messages, decode_options)
        last = PromptMessage(messages[-1].role, [*messages[-1].parts, _UNFINISHED])
        prompt = self.render([*messages[:-1], last], decode_options)
        return prompt.rpartition(_UNFINISHED)[0].rstrip(" ")

    def encode(self, prompt: str) -> list[int]:
        tokens: list[int] = self.tokenizer.encode(prompt, add_special_tokens=False, verbose=False)
        return tokens

    def choice_tokens(self, yes: Sequence[str], no: Sequence[str]) -> ChoiceTokens:
        ayes, noes = ([self.encode(text) for text in texts] for texts in (yes, no))
        at = min(shared_prefix(ayes[0], each) for each in (*ayes, *noes))
        first, second = ({each[at] for each in side} for side in (ayes, noes))
        return ChoiceTokens(ayes[0][:at], sorted(first - second), sorted(second - first))

    def room_after(self, prompt_tokens: int) -> int:
        """Return how many tokens a reply may have, or raise if the prompt is too long."""
        if prompt_tokens >= self.window:
            raise RequestError(
                ErrorCode.CONTEXT_TOO_LONG,
                f"The prompt has {prompt_tokens} tokens, and the model takes {self.window}.",
            )
        return self.window - prompt_tokens

    def _whole(self, messages: Sequence[PromptMessage], tools: Sequence[Tool]) -> str:
        """Render the first layout of which the template shows every message."""
        failure: Exception
        for layout in layouts(messages):
            try:
                if (outline := _Outline(layout)).is_shown_in(self._apply(outline.messages, tools)):
                    return self._apply(layout, tools)
                cause = "The chat template leaves out the user's words."
                failure = RequestError(ErrorCode.ENGINE_ERROR, cause)
            except (jinja2.TemplateError, TypeError) as error:
                failure = error
        raise failure

    def _apply(
        self, messages: Sequence[PromptMessage], tools: Sequence[Tool], open_reply: bool = True
    ) -> str:
        prompt: str = self.tokenizer.apply_chat_template(
            self._renderer.render(messages),
            tools=[self._renderer.tool(tool) for tool in tools] or None,
            chat_template=self._template,
            tokenize=False,
            add_generation_prompt=open_reply,
            enable_thinking=False,  # a listener would wait through all of it
        )
        return prompt
