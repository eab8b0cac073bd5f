"""This module finds out what each server has, by asking it for a token, a word or a sound."""

import logging
import re
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from antiphon_engine.backends.common.load_errors import json_object
from antiphon_engine.backends.remote.chat import EXTENSIONS, LOGPROBS, RemoteModel
from antiphon_engine.backends.remote.chat_api import ChatApi
from antiphon_engine.backends.remote.findings import report, warn_of_shutdown
from antiphon_engine.backends.remote.ollama import Ollama
from antiphon_engine.backends.remote.probes import REFUSED, Prober
from antiphon_engine.backends.remote.shapes import Cards, ModelCard, Transcription, VoiceList
from antiphon_engine.backends.remote.speech import RemoteTranscriber, RemoteVoice
from antiphon_engine.backends.remote.upstream import Upstream, UpstreamError
from antiphon_engine.backends.tts.voices import Voices
from antiphon_engine.interfaces import HEARING_RATE, Segment, Voice
from antiphon_engine.scheduling.scheduler import Scheduler
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import ModelOptions

_log = logging.getLogger(__name__)
_T = TypeVar("_T")

_HISTORY_TOKENS = 4_096
_THINKING_TOKENS = 2_048
# An estimate. A call wants the model for a small part of its time, and waits while another has it.
_CALLS_ON_A_SERIAL_SERVER = 4
_SALT_FIELDS = ("cache_salt", "prompt_cache_key")  # vLLM's, and OpenAI's hint
_LISTENERS, _TALKERS = "whisper|transcri|asr", "tts|kokoro"
_SPECIAL_PURPOSE = "diarize|realtime|-live"  # OpenAI lists these beside its models for files
_LOCAL_VOICE = "Name another with --tts-model, or leave out --tts-url to speak with a local voice."


def connect_model(
    options: ModelOptions, scheduler: Scheduler, *, for_vision: bool = False
) -> RemoteModel:
    own = json_object(options.remote_args, "--remote-args")
    if not isinstance(own.get("options") or {}, dict):
        raise CommandError('--remote-args has "options" that are not a JSON object.')
    name, prefix = ("vision server", "vision") if for_vision else ("model server", "remote")
    upstream = _upstream(options, name, prefix)
    with upstream.starting():
        cards = _cards(upstream, is_needed=not options.model)
        card = _model_card(options, cards, for_vision=for_vision)
        ollama = Ollama.behind(upstream)
        prober = Prober(api := ollama or ChatApi(upstream), {"model": card.id} | own)
        served = str(prober.fields["model"])
        window = ollama.window(served) if ollama else card.window
        thinking = prober.stop_thinking()
        sees = not (ollama and ollama.is_blind(served)) and prober.takes_pictures()
        if for_vision and not sees:
            raise CommandError("The server at --vision-url refuses a picture.")
        # A thinking model's first token is no verdict.
        scored = None if thinking.is_on else prober.answer(LOGPROBS)
        salt_fields = [name for name in _SALT_FIELDS if prober.takes({name: "probe"})]
        is_serial = bool(ollama and window and not for_vision and ollama.is_serial(prober.fields))
        history = min(_HISTORY_TOKENS, window // 2) if window else _HISTORY_TOKENS
        allowance = min(_THINKING_TOKENS, window // 4) if window else _THINKING_TOKENS
        model = RemoteModel(
            api,
            scheduler,
            card.id,
            prober.fields,
            prober.limit_field,
            history_tokens=options.history_tokens or history,
            sees=sees,
            gives_logprobs=bool(scored and scored.first_logprobs),
            # Those that state a window, llama.cpp, vLLM and Ollama, cache prompts and send no bill.
            reads_ahead=window is not None,
            template=prober.template(),
            salt_fields=salt_fields,
            # A server that ignores the field, as llama.cpp does, takes a wrong value too.
            is_salted="cache_salt" in salt_fields and not prober.takes({"cache_salt": ["probe"]}),
            takes_temperature=prober.takes({"temperature": 0}),
            takes_tools=prober.takes_tools(),
            thinking_tokens=allowance if thinking.is_on else 0,
            most_calls=_CALLS_ON_A_SERIAL_SERVER if is_serial else None,
            sampler_names=_sampler_names(card, window),
            window=window,
        )
    must_see = for_vision or not (options.vision_model or options.vision_url)
    wanted_window = None if for_vision else 2 * (options.history_tokens or _HISTORY_TOKENS)
    report(model, card, thinking, must_see=must_see, wanted_window=wanted_window)
    warn_of_shutdown(card, f"Name another with {'--vision-model' if for_vision else '--model'}.")
    return model


def connect_transcriber(options: ModelOptions) -> RemoteTranscriber:
    upstream = _upstream(options, "transcription server", "asr")
    silence = Segment(np.zeros(HEARING_RATE, np.float32))

    def tried(card: ModelCard, response_format: str) -> RemoteTranscriber:
        transcriber = RemoteTranscriber(upstream, card.id, response_format)
        data = upstream.ask("POST", transcriber.route, **transcriber.request(silence))
        if upstream.decoded(data, Transcription).languages is not None:
            transcriber.takes_languages = True
        warn_of_shutdown(card, "Name another with --asr.")
        return transcriber

    def in_any_format(card: ModelCard) -> RemoteTranscriber:
        return _first_taken(["verbose_json", "json"], lambda each: tried(card, each))

    with upstream.starting():
        # Servers that copy OpenAI's API answer to its older name, or to any.
        cards = _speech_cards(upstream, options.asr, _LISTENERS, ["whisper-1", "gpt-transcribe"])
        return _first_taken(cards, in_any_format)


def connect_voices(options: ModelOptions, scheduler: Scheduler) -> Voices:
    upstream = _upstream(options, "speech server", "tts")
    named: dict[str, Voice] = {}
    with upstream.starting():
        card, *_ = _speech_cards(upstream, options.tts_model, _TALKERS, ["tts-1"])
        warn_of_shutdown(card, _LOCAL_VOICE)
        for entry in options.voice or [_first_voice(upstream)]:
            alias, _equals, name = entry.rpartition("=")
            if name not in named:
                named[name] = voice = RemoteVoice(upstream, scheduler, card.id, name)
                _try_voice(voice)
            named[alias or name] = named[name]
    return Voices(named)


def _try_voice(voice: RemoteVoice) -> None:
    try:
        voice.samples(voice.upstream.ask("POST", voice.route, **voice.request("Hello.", 1.0)))
    except UpstreamError as error:
        if error.status not in (404, 410):
            raise
        cause = f"{error.message} It may have no model named {voice.model}. {_LOCAL_VOICE}"
        raise UpstreamError(cause, error.status) from None


def _upstream(options: ModelOptions, name: str, prefix: str) -> Upstream:
    url, key = getattr(options, f"{prefix}_url"), getattr(options, f"{prefix}_key")
    return Upstream(name, f"--{prefix}-url", url, key, options.remote_timeout)


def _cards(upstream: Upstream, *, is_needed: bool) -> list[ModelCard]:
    """Return the server's models, or none if it keeps no list."""
    try:
        return upstream.decoded(upstream.wait_for("/models"), Cards).data or []
    except UpstreamError as error:
        # A key may be allowed to use models, and not to list them.
        if error.status not in (404, 405) and (is_needed or error.status != 403):
            raise
        return []


def _model_card(options: ModelOptions, cards: list[ModelCard], *, for_vision: bool) -> ModelCard:
    if card := next((each for each in cards if each.id == options.model), None):
        return card
    if options.model:
        return ModelCard(options.model)  # it may be an alias; the server will say
    others = f"embed|rerank|{_LISTENERS}|{_TALKERS}"
    chats = [each for each in cards if not re.search(others, each.id, re.IGNORECASE)] or cards
    url, flag = ("--vision-url", "--vision-model") if for_vision else ("--remote-url", "--model")
    if not chats:
        raise CommandError(f"The server at {url} lists no model; name one with {flag}.")
    if len(chats) > 1:
        _log.warning("Using %s, the model server's first; %s names another", chats[0].id, flag)
    return chats[0]


def _speech_cards(
    upstream: Upstream, named: str | None, pattern: str, usual: Sequence[str]
) -> list[ModelCard]:
    """Return the model to use, or the `usual` names to try if the server lists none like it."""
    cards = _cards(upstream, is_needed=not named)
    if named:
        return [next((each for each in cards if each.id == named), ModelCard(named))]
    like = [each for each in cards if re.search(pattern, each.id, re.IGNORECASE)]
    like = [each for each in like if not re.search(_SPECIAL_PURPOSE, each.id)] or like
    if like:  # the first of those that will be served for longest
        return [max(like, key=lambda each: each.shutdown_date or "9999")]
    return cards if len(cards) == 1 else list(map(ModelCard, usual))


def _first_taken(
    choices: Sequence[_T], attempt: Callable[[_T], RemoteTranscriber]
) -> RemoteTranscriber:
    for choice in choices[:-1]:
        try:
            return attempt(choice)
        except UpstreamError as error:
            if error.status not in REFUSED:
                raise
    return attempt(choices[-1])


def _sampler_names(card: ModelCard, window: int | None) -> dict[str, str]:
    names = {name: name for name in EXTENSIONS} if window else {}
    is_llama_cpp = card.meta is not None
    return names | {"repetition_penalty": "repeat_penalty"} if is_llama_cpp else names


def _first_voice(upstream: Upstream) -> str:
    try:
        voices = upstream.decoded(upstream.ask("GET", "/audio/voices"), VoiceList).voices
    except UpstreamError:  # the route is not OpenAI's own
        voices = []
    return next((each for each in voices if isinstance(each, str)), "alloy")
