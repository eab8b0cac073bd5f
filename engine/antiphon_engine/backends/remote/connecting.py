"""This module finds out what each server has, by asking it for a token, a word or a sound."""

import logging
import re
from collections.abc import Callable

import numpy as np
from PIL import Image

from antiphon_engine.backends.common.load_errors import json_object
from antiphon_engine.backends.prompt.chat_messages import Json
from antiphon_engine.backends.remote.chat import EXTENSIONS, LOGPROBS, ROUTE, RemoteModel
from antiphon_engine.backends.remote.messages import Template, data_url, laid_out
from antiphon_engine.backends.remote.shapes import Card, Cards, Completion, Transcription, VoiceList
from antiphon_engine.backends.remote.speech import RemoteTranscriber, RemoteVoice
from antiphon_engine.backends.remote.upstream import Upstream, UpstreamError
from antiphon_engine.backends.tts.voices import Voices
from antiphon_engine.interfaces import HEARING_RATE, PromptMessage, Segment, Voice
from antiphon_engine.scheduling.scheduler import Scheduler
from antiphon_protocol.errors import CommandError
from antiphon_protocol.link import ToolUse
from antiphon_protocol.process.options import ModelOptions

_log = logging.getLogger(__name__)

_HISTORY_TOKENS = 4_096
_NO_THINKING: Json = {"chat_template_kwargs": {"enable_thinking": False}}
_REFUSED = (400, 404, 415, 422, 500, 501)  # llama.cpp has 500 for a picture that it cannot take
_SALT_FIELDS = ("cache_salt", "prompt_cache_key")  # vLLM's, and OpenAI's hint
_LISTENERS, _TALKERS = "whisper|transcri|asr", "tts|kokoro"
_FILLER_WORDS = 150  # far more tokens than a template adds around a message

_Probe = Callable[[Json], Completion | None]  # None if the server refuses those fields


def connect_model(
    options: ModelOptions, scheduler: Scheduler, *, for_vision: bool = False
) -> RemoteModel:
    own = json_object(options.remote_args, "--remote-args")
    name, prefix = ("vision server", "vision") if for_vision else ("model server", "remote")
    upstream = _upstream(options, name, prefix)
    with upstream.starting():
        card = _model_card(options, _cards(upstream), for_vision=for_vision)
        fields, limit_field = _basics(upstream, {"model": card.id} | own)

        def answer(more: Json) -> Completion | None:
            try:
                return _ask(upstream, fields | {limit_field: 1} | more)
            except UpstreamError as error:
                if error.status not in _REFUSED:
                    raise
                return None

        if answer(_NO_THINKING):  # a listener would wait through all of it
            fields = _NO_THINKING | fields
        picture = {"url": data_url(Image.new("RGB", (64, 64), "grey"))}
        parts = [{"type": "image_url", "image_url": picture}, {"type": "text", "text": "Hello"}]
        sees = answer({"messages": [{"role": "user", "content": parts}]}) is not None
        scored = answer(LOGPROBS) if sees else None
        template = _template(answer)
        salt_fields = [name for name in _SALT_FIELDS if answer({name: "probe"})]
        # A server that ignores the field, as llama.cpp does, takes a wrong value too.
        is_salted = "cache_salt" in salt_fields and answer({"cache_salt": ["probe"]}) is None
        takes_temperature = answer({"temperature": 0}) is not None
    gives_logprobs = bool(scored and scored.first_logprobs)
    has_other_eyes = not for_vision and (options.vision_model or options.vision_url)
    if for_vision and not sees:
        raise CommandError("The server at --vision-url refuses a picture.")
    if not (sees or has_other_eyes):
        _log.warning("The model server refuses a picture, so this engine reads text only")
    elif not (gives_logprobs or has_other_eyes):
        _log.warning("The model server gives no log probabilities, so a watch scores only 0 or 1")
    history = min(_HISTORY_TOKENS, card.window // 2) if card.window else _HISTORY_TOKENS
    return RemoteModel(
        upstream,
        scheduler,
        card.id,
        fields,
        limit_field,
        history_tokens=options.history_tokens or history,
        sees=sees,
        gives_logprobs=gives_logprobs,
        # Those that state a window, llama.cpp and vLLM, cache prompts and send no bill.
        reads_ahead=card.window is not None,
        template=template,
        salt_fields=salt_fields,
        is_salted=is_salted,
        takes_temperature=takes_temperature,
        sampler_names=_sampler_names(card),
        window=card.window,
    )


def connect_transcriber(options: ModelOptions) -> RemoteTranscriber:
    upstream = _upstream(options, "transcription server", "asr")
    silence = Segment(np.zeros(HEARING_RATE, np.float32))

    def tried(model: str, response_format: str) -> RemoteTranscriber:
        transcriber = RemoteTranscriber(upstream, model, response_format)
        data = upstream.ask("POST", transcriber.route, **transcriber.request(silence))
        upstream.decoded(data, Transcription)
        return transcriber

    with upstream.starting():
        listed = _named_like(_LISTENERS, _cards(upstream)) or "whisper-1"
        model = options.asr or listed
        try:
            return tried(model, "verbose_json")
        except UpstreamError as error:
            if error.status not in _REFUSED:
                raise
            return tried(model, "json")


def connect_voices(options: ModelOptions, scheduler: Scheduler) -> Voices:
    upstream = _upstream(options, "speech server", "tts")
    named: dict[str, Voice] = {}
    with upstream.starting():
        listed = _named_like(_TALKERS, _cards(upstream)) or "tts-1"
        for entry in options.voice or [_first_voice(upstream)]:
            alias, _, name = entry.rpartition("=")
            if name not in named:
                named[name] = voice = RemoteVoice(
                    upstream, scheduler, options.tts_model or listed, name
                )
                voice.samples(upstream.ask("POST", voice.route, **voice.request("Hello.", 1.0)))
            named[alias or name] = named[name]
    return Voices(named)


def _upstream(options: ModelOptions, name: str, prefix: str) -> Upstream:
    url, key = getattr(options, f"{prefix}_url"), getattr(options, f"{prefix}_key")
    return Upstream(name, f"--{prefix}-url", url, key, options.remote_timeout)


def _cards(upstream: Upstream) -> list[Card]:
    """Return the server's models, or none if it keeps no list."""
    try:
        return upstream.decoded(upstream.wait_for("/models"), Cards).data or []
    except UpstreamError as error:
        if error.status not in (404, 405):
            raise
        return []


def _model_card(options: ModelOptions, cards: list[Card], *, for_vision: bool) -> Card:
    if card := next((each for each in cards if each.id == options.model), None):
        return card
    if options.model:
        return Card(options.model)  # it may be an alias; the server will say
    others = f"embed|rerank|{_LISTENERS}|{_TALKERS}"
    chats = [each for each in cards if not re.search(others, each.id, re.IGNORECASE)] or cards
    url, flag = ("--vision-url", "--vision-model") if for_vision else ("--remote-url", "--model")
    if not chats:
        raise CommandError(f"The server at {url} lists no model; name one with {flag}.")
    if len(chats) > 1:
        _log.warning("Using %s, the model server's first; %s names another", chats[0].id, flag)
    return chats[0]


def _named_like(pattern: str, cards: list[Card]) -> str | None:
    like = [each for each in cards if re.search(pattern, each.id, re.IGNORECASE)]
    return like[0].id if like else cards[0].id if len(cards) == 1 else None


def _basics(upstream: Upstream, fields: Json) -> tuple[Json, str]:
    """Return the fields, once they are known to work, and the server's name for the token limit."""
    try:
        _ask(upstream, fields | {"max_tokens": 1})
    except UpstreamError as error:
        if "max_completion_tokens" not in error.message:
            raise
        return fields, "max_completion_tokens"
    return fields, "max_tokens"


def _sampler_names(card: Card) -> dict[str, str]:
    names = {name: name for name in EXTENSIONS} if card.window else {}
    is_llama_cpp = card.meta is not None
    return names | {"repetition_penalty": "repeat_penalty"} if is_llama_cpp else names


def _template(answer: _Probe) -> Template:
    """A long text is put in each place in turn. The prompt's length tells whether it was read."""
    filler, hello = "word " * _FILLER_WORDS, PromptMessage("user", ["Hello"])

    def tokens(completion: Completion | None) -> int | None:
        return completion.usage.prompt_tokens if completion and completion.usage else None

    if (control := answer({"messages": laid_out([PromptMessage("user", [filler])])})) is None:
        return Template()

    def shows(*messages: PromptMessage) -> bool:
        if (completion := answer({"messages": laid_out(messages)})) is None:
            return False
        count, whole = tokens(completion), tokens(control)
        return not (count and whole) or count > whole - _FILLER_WORDS // 2

    reply, use = PromptMessage("assistant", ["Hello"]), ToolUse("probe", "probe", "{}", filler)
    return Template(
        instructions=shows(PromptMessage("system", [filler]), hello),
        tool_outputs=shows(hello, PromptMessage("assistant", [use])),
        earlier_turns=shows(PromptMessage("user", [filler]), reply, hello),
    )


def _ask(upstream: Upstream, fields: Json) -> Completion:
    body = {"messages": [{"role": "user", "content": "Hello"}]} | fields
    return upstream.decoded(upstream.ask("POST", ROUTE, json=body), Completion)


def _first_voice(upstream: Upstream) -> str:
    try:
        voices = upstream.decoded(upstream.ask("GET", "/audio/voices"), VoiceList).voices
    except UpstreamError:  # the route is not OpenAI's own
        voices = []
    return next((each for each in voices if isinstance(each, str)), "alloy")
