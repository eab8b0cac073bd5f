"""A remote model is behind a chat API, whose server has the template and the cache."""

import math
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from antiphon_engine.backends.prompt.chat_messages import Json
from antiphon_engine.backends.remote.answer import Answer
from antiphon_engine.backends.remote.chat_api import ChatApi
from antiphon_engine.backends.remote.messages import Template, chat_messages, declared
from antiphon_engine.backends.remote.shapes import Completion
from antiphon_engine.interfaces import (
    DESCRIBE,
    UNCONSTRAINED,
    CallSyntax,
    DecodeOptions,
    FunctionCall,
    JsonGrammar,
    Marked,
    Output,
    PromptMessage,
    PromptRead,
    Token,
    generate_text,
)
from antiphon_engine.scheduling.pauses import resumed
from antiphon_engine.scheduling.scheduler import JobControl, Scheduler
from antiphon_protocol.decoding import GREEDY, MODELS_OWN, Decoding
from antiphon_protocol.link import Toolbox

LOGPROBS: Json = {"logprobs": True, "top_logprobs": 20}
_VERDICT_TOKENS = 8
# Sampling fields that OpenAI lacks, with the values that switch each off.
EXTENSIONS = {"top_k": (0, -1), "min_p": (0,), "repetition_penalty": (1,)}


@dataclass
class RemoteModel:
    """This model keeps nothing for a conversation, so it is its own `Chat`."""

    api: ChatApi
    scheduler: Scheduler
    name: str
    fields: Json  # of every request
    limit_field: str  # the server's name for `max_tokens`
    history_tokens: int
    sees: bool
    gives_logprobs: bool
    reads_ahead: bool
    template: Template
    salt_fields: Sequence[str]  # those that it takes, in which a session's salt is sent
    is_salted: bool  # it is known to keep each salt's cache apart
    takes_temperature: bool
    takes_tools: bool
    thinking_tokens: int  # added to every reply's limit, for a model that thinks first
    most_calls: int | None  # that the server is thought to keep up with, if it is known to be few
    sampler_names: dict[str, str]  # its own, for those of `EXTENSIONS` that it is known to have
    window: int | None = None
    call_syntax: CallSyntax | None = None
    backend = "remote"

    @property
    def greedy_if_allowed(self) -> Decoding:
        return GREEDY if self.takes_temperature else MODELS_OWN

    def open(self) -> "RemoteModel":
        return self

    async def prefill(
        self,
        messages: Sequence[PromptMessage],
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> None:
        if self.reads_ahead:
            tools = tuple(decode_options.tools) if self.takes_tools else ()
            await self._first_token(messages, offer(Toolbox(tools)), control)

    async def generate(
        self,
        messages: Sequence[PromptMessage],
        max_tokens: int,
        control: JobControl,
        decode_options: DecodeOptions = UNCONSTRAINED,
    ) -> AsyncGenerator[PromptRead | Token]:
        fields: dict[str, Any] = {}
        opening = decode_options.opening
        if isinstance(decode_options.grammar, JsonGrammar):
            schema = {"name": "reply", "schema": decode_options.grammar.schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        # The API has no way to go on from given words. A gate's mark comes of its own accord.
        # Told to begin with "Yes,", a small model says that and no more.
        if isinstance(opening, Marked):
            fields["skip_special_tokens"] = False  # or vLLM would leave the later marks out
        elif opening:
            messages = [*messages, PromptMessage("user", [DESCRIBE])]
        answer = Answer(
            max_tokens,
            opening,
            is_json="response_format" in fields,
            thinks=bool(self.thinking_tokens),
        )
        fields |= self._sampling(decode_options.decoding, control)
        async with aclosing(self._stream(messages, max_tokens, fields, answer, control)) as outputs:
            async for output in outputs:
                if not isinstance(output, FunctionCall):
                    yield output

    def call(
        self,
        messages: Sequence[PromptMessage],
        toolbox: Toolbox,
        max_tokens: int,
        control: JobControl,
        decoding: Decoding,
    ) -> AsyncGenerator[Output]:
        answer = Answer(max_tokens, "", is_json=False, thinks=bool(self.thinking_tokens))
        fields = offer(toolbox) | self._sampling(decoding, control)
        return self._stream(messages, max_tokens, fields, answer, control)

    async def score_choice(
        self,
        messages: Sequence[PromptMessage],
        yes: Sequence[str],
        no: Sequence[str],
        control: JobControl,
    ) -> float:
        if self.gives_logprobs:
            logprobs = (await self._first_token(messages, LOGPROBS, control)).first_logprobs
            if (chance := _chance(logprobs, yes, no)) is not None:
                return chance
        decode_options = DecodeOptions(decoding=self.greedy_if_allowed)
        text = await generate_text(self, messages, _VERDICT_TOKENS, control, decode_options)
        return float(text.lstrip("*\"' ").startswith(tuple(each.strip() for each in yes)))

    def _sampling(self, decoding: Decoding, control: JobControl) -> Json:
        """A field that the server lacks is sent all the same, so that it can refuse it."""
        fields = {
            self.sampler_names.get(name, name): value
            for name, value in decoding.given().items()
            if name in self.sampler_names or value not in EXTENSIONS.get(name, ())
        }
        if not (self.takes_temperature or control.takes_spare_time):
            fields.pop("temperature", None)  # every response of the call would fail
        return fields

    async def _body(
        self, messages: Sequence[PromptMessage], max_tokens: int, control: JobControl
    ) -> Json:
        turns = await chat_messages(messages, self.template)
        # After the operator's own value, if there is one.
        salted = self.salt_fields if control.cache_salt else ()
        salts = {name: f"{self.fields.get(name) or ''}{control.cache_salt}" for name in salted}
        return self.fields | salts | {"messages": turns, self.limit_field: max_tokens}

    async def _first_token(
        self, messages: Sequence[PromptMessage], fields: Json, control: JobControl
    ) -> Completion:
        body = await self._body(messages, 1, control) | fields
        return await self.api.complete(body)

    async def _stream(
        self,
        messages: Sequence[PromptMessage],
        max_tokens: int,
        fields: Json,
        answer: Answer,
        control: JobControl,
    ) -> AsyncGenerator[Output]:
        body = await self._body(messages, max_tokens + self.thinking_tokens, control) | fields
        async with aclosing(self.api.stream(body)) as chunks:
            async for chunk in chunks:
                token = answer.read(chunk)
                if answer.has_overrun:
                    return
                if token:
                    yield token
                    await resumed(control, self.scheduler)
        for output in answer.end(tells_cached=self.is_salted and bool(control.cache_salt)):
            yield output


def offer(toolbox: Toolbox) -> Json:
    if not toolbox.tools:
        return {}
    return {
        "tools": [declared(tool) for tool in toolbox.tools],
        "tool_choice": "required" if toolbox.required else "auto",
        "parallel_tool_calls": toolbox.parallel,
    }


def _chance(logprobs: dict[str, float], yes: Sequence[str], no: Sequence[str]) -> float | None:
    """Return the chance of yes, or None if no listed token tells the two answers apart."""
    ayes, noes = (
        [math.exp(each) for token, each in logprobs.items() if token.strip() in words]
        for words in ({each.strip() for each in side} for side in (yes, no))
    )
    if not (ayes or noes) or len(logprobs) < 2:
        return None
    unlisted = math.exp(min(logprobs.values()))  # is no likelier than the last that is listed
    aye, nay = sum(ayes) or unlisted, sum(noes) or unlisted
    return aye / (aye + nay) if aye else 0.0
