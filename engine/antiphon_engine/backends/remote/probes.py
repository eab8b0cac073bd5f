"""A probe is a request of a token or so, whose answer or refusal shows what a server can do."""

import re
from enum import Enum

from PIL import Image

from antiphon_engine.backends.prompt.chat_messages import Json
from antiphon_engine.backends.prompt.detokenizer import ReasoningFilter
from antiphon_engine.backends.remote.chat import offer
from antiphon_engine.backends.remote.chat_api import ChatApi
from antiphon_engine.backends.remote.messages import Template, data_url, laid_out
from antiphon_engine.backends.remote.shapes import Choice, Completion, Said
from antiphon_engine.backends.remote.upstream import UpstreamError
from antiphon_engine.interfaces import PromptMessage
from antiphon_protocol.link import Tool, Toolbox, ToolUse

# OpenAI has 403 for log probabilities, and llama.cpp 500 for a picture that it cannot take.
REFUSED = (400, 403, 404, 415, 422, 500, 501)
# Where other servers send a reply that is cut short, OpenAI's reasoning models send this error.
_OUT_OF_TOKENS = re.compile(r"output limit was reached")
_FILLER_WORDS = 150  # far more tokens than a template adds around a message
_SUM = "What is 17 times 23? Give only the number."  # a model may not think about a greeting
_SUM_TOKENS = 24
_SAME_CHARS = 24
_THINKING_FIELDS = {"reasoning_effort", "reasoning", "think", "thinking", "enable_thinking"}


class Thinking(Enum):
    NEVER = "none seen"
    OFF = "switched off"
    ASKED_FOR = "on, as --remote-args sets it"
    ALWAYS = "cannot be switched off"

    @property
    def is_on(self) -> bool:
        return self in (Thinking.ASKED_FOR, Thinking.ALWAYS)


class Prober:
    def __init__(self, api: ChatApi, fields: Json) -> None:
        """Raise if the plainest request fails. After that, a refusal is of what was added to it."""
        self._api, self.fields, self.limit_field = api, fields, "max_tokens"
        try:
            self._ask({})
        except UpstreamError as error:
            if "max_completion_tokens" not in error.message:
                raise
            self.limit_field = "max_completion_tokens"
            self._ask({})

    def answer(self, more: Json) -> Completion | None:
        """Return None if the server refuses these fields."""
        try:
            return self._ask(more)
        except UpstreamError as error:
            if error.status not in REFUSED:
                raise
            return None

    def takes(self, more: Json) -> bool:
        return self.answer(more) is not None

    def takes_pictures(self) -> bool:
        picture = {"url": data_url(Image.new("RGB", (64, 64), "grey"))}
        parts: list[Json] = [
            {"type": "image_url", "image_url": picture},
            {"type": "text", "text": "Hello"},
        ]
        return self.takes(_saying(parts))

    def takes_tools(self) -> bool:
        return self.takes(offer(Toolbox((Tool("probe", "Does nothing.", "{}"),))))

    def stop_thinking(self) -> Thinking:
        """Add to `fields` whatever makes the model think least, since a listener waits for it."""
        question = _saying(_SUM) | {self.limit_field: _SUM_TOKENS}
        if self.takes(greedy := {"temperature": 0}):
            question |= greedy
        usual = self.answer(question) or Completion()
        own = self.fields.get("chat_template_kwargs")
        own = own if isinstance(own, dict) else {}
        if _THINKING_FIELDS & {*self.fields, *own}:
            return Thinking.ASKED_FOR if _has_thought(usual) else Thinking.NEVER
        # A server may ignore either switch, so each is sent if it is taken.
        switches = {"chat_template_kwargs": own | {"enable_thinking": False}}
        both = (switches | {"reasoning_effort": "none"}).items()
        off: Json = {name: value for name, value in both if self.takes({name: value})}
        if not _has_thought(usual):
            self.fields |= off
            return Thinking.NEVER
        hushed = self.answer(question | off) if off else None
        if hushed and not (_has_thought(hushed) or _thinks_aloud(hushed, usual)):
            self.fields |= off
            return Thinking.OFF
        for effort in ("minimal", "low"):
            if self.takes(least := {"reasoning_effort": effort}):
                self.fields |= least
                break
        return Thinking.ALWAYS

    def template(self) -> Template:
        """A long text is put in each place in turn. The prompt's length tells if it was read."""
        filler, hello = "word " * _FILLER_WORDS, PromptMessage("user", ["Hello"])

        def tokens(completion: Completion) -> int | None:
            return completion.usage.prompt_tokens if completion.usage else None

        if (control := self.answer(_saying(filler))) is None:
            return Template()

        def shows(*messages: PromptMessage) -> bool:
            if (completion := self.answer({"messages": laid_out(messages)})) is None:
                return False
            count, whole = tokens(completion), tokens(control)
            return not (count and whole) or count > whole - _FILLER_WORDS // 2

        reply, use = PromptMessage("assistant", ["Hello"]), ToolUse("probe", "probe", "{}", filler)
        return Template(
            instructions=shows(PromptMessage("system", [filler]), hello),
            tool_outputs=shows(hello, PromptMessage("assistant", [use])),
            earlier_turns=shows(PromptMessage("user", [filler]), reply, hello),
        )

    def _ask(self, more: Json) -> Completion:
        try:
            return self._api.ask(self.fields | _saying("Hello") | {self.limit_field: 1} | more)
        except UpstreamError as error:
            if not _OUT_OF_TOKENS.search(error.message):
                raise
            return Completion([Choice(finish_reason="length")])


def _saying(content: str | list[Json]) -> Json:
    return {"messages": [{"role": "user", "content": content}]}


def _has_thought(completion: Completion) -> bool:
    said, usage = completion.choice.message or Said(), completion.usage
    details = usage.completion_tokens_details if usage else None
    has_words = bool(ReasoningFilter().feed(said.content or "").strip())
    is_spent = completion.choice.finish_reason == "length" and not has_words
    return is_spent or bool(said.thoughts or (details and details.reasoning_tokens))


def _thinks_aloud(hushed: Completion, usual: Completion) -> bool:
    """Where a template has no switch, a server may only stop parting thoughts from the reply."""
    words = ((hushed.choice.message or Said()).content or "").strip()
    thoughts = (usual.choice.message or Said()).thoughts
    return len(thoughts) >= _SAME_CHARS and words.startswith(thoughts[:_SAME_CHARS])
