"""Which back end is chosen, and what is learnt of a server at start-up."""

import importlib.util
import re
import socket

import pytest

from antiphon_engine.backends.remote import connecting
from antiphon_engine.backends.remote.upstream import base_url
from antiphon_engine.interfaces import DecodeOptions, PromptMessage
from antiphon_engine.loading.plan import choose_backend
from antiphon_engine.scheduling.scheduler import JobControl, SessionLock
from antiphon_protocol.decoding import Decoding
from antiphon_protocol.errors import CommandError, RequestError
from antiphon_protocol.process.options import ModelOptions
from tests.engine.backends.llm.test_templates import CONTEXT
from tests.support.model_server import CHAT, SPEECH, TRANSCRIPTIONS, model_server, says

URL = "http://127.0.0.1:1"  # never opened
HELLO = [PromptMessage("user", ["Hello"])]
SALTS = {"cache_salt", "prompt_cache_key"}


@pytest.fixture
def upstream():
    with model_server() as server:
        yield server


def chosen(monkeypatch, device, has_vllm, **options):
    with monkeypatch.context() as patch:
        patch.setattr(importlib.util, "find_spec", lambda _: has_vllm or None)
        return choose_backend(ModelOptions(**options), device)


@pytest.mark.parametrize(
    ("device", "has_vllm", "options", "backend"),
    [
        ("cuda", True, {}, "vllm"),
        ("cuda", False, {}, "torch"),
        ("cpu", True, {}, "torch"),
        ("cuda", True, {"plain": True}, "torch"),
        ("cuda", True, {"gate": "mage"}, "torch"),
        ("cuda", True, {"backend": "torch"}, "torch"),
        ("cuda", True, {"remote_url": URL}, "remote"),
    ],
)
def test_the_choice(monkeypatch, device, has_vllm, options, backend):
    assert chosen(monkeypatch, device, has_vllm, **options) == backend


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"backend": "remote"}, "needs --remote-url"),
        ({"backend": "vllm"}, r"pip install .*\[vllm\]"),
        ({"backend": "torch", "lora": ["a"]}, "--lora is for --backend vllm"),
        ({"remote_url": URL, "tensor_parallel_size": 2}, "is for --backend vllm, not remote"),
        ({"remote_url": URL, "chat_template": "a.jinja"}, "leave out --chat-template"),
        ({"remote_url": URL, "gate": "mage"}, "only with --backend torch"),
    ],
)
def test_flags_that_do_not_go_together(monkeypatch, options, cause):
    with pytest.raises(CommandError, match=cause):
        chosen(monkeypatch, "cuda", False, **options)


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("", "/v1"),
        ("/v1/", "/v1"),
        ("/v1/chat/completions", "/v1"),
        ("/llm", "/llm/v1"),
        ("/v1beta/openai", "/v1beta/openai"),
    ],
)
def test_a_url_may_be_given_in_any_usual_form(given, path):
    assert base_url(URL + given) == URL + path


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"remote_url": "localhost:8080"}, "--remote-url is not valid"),
        ({"remote_args": "[1]"}, "--remote-args is not a JSON object"),
        ({"remote_args": '{"options": 3}'}, '"options" that are not a JSON object'),
        ({"remote_key": "wrong\n"}, "has a space"),
        ({"remote_key": "wrong"}, r"HTTP 401\. Check its key"),
    ],
)
def test_a_bad_flag_stops_the_start(upstream, options, cause):
    upstream.key = "right"
    with pytest.raises(CommandError, match=cause) as caught:
        connecting.connect_model(ModelOptions(**{"remote_url": upstream.url} | options), None)
    assert "wrong" not in str(caught.value)


def test_a_server_that_is_not_there_is_named_without_its_password():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        options = ModelOptions(remote_url=f"http://me:hunter2@{address}", remote_timeout=0.1)
        with pytest.raises(CommandError, match=f"http://{address}/v1. .* cannot be reached"):
            connecting.connect_model(options, None)


def test_a_server_that_is_loading_is_waited_for(upstream):
    listed = {"data": [{"id": "big", "max_model_len": 2_000}]}
    upstream.next_answers((503, {}), (200, listed), path="/v1/models")
    model = connecting.connect_model(ModelOptions(remote_url=upstream.url), None)
    assert (model.name, model.history_tokens, model.reads_ahead) == ("big", 1_000, True)


def test_a_model_that_the_server_lacks_stops_the_start(upstream):
    upstream.next_answers((404, {"error": "model 'other' not found"}))
    with pytest.raises(CommandError, match="HTTP 404: model 'other' not found"):
        connecting.connect_model(ModelOptions(remote_url=upstream.url, model="other"), None)


async def test_a_strict_server_is_sent_only_what_it_takes(upstream, scheduler):
    def strict(path, body):
        if path == CHAT and "max_tokens" in body:
            return 400, {"error": {"message": "Use 'max_completion_tokens' instead."}}
        if path == CHAT and {"chat_template_kwargs", "logprobs"} & body.keys():
            return 422, {"detail": "Unknown field"}
        return says("**Yes", "**") if path == CHAT and body.get("stream") else None

    upstream.answer = strict
    model = connecting.connect_model(ModelOptions(remote_url=upstream.url), scheduler)
    upstream.requests.clear()
    await model.prefill(HELLO, control := JobControl(SessionLock(), 0))
    assert not upstream.requests  # it may send a bill
    assert await model.score_choice(HELLO, ["Yes"], ["No"], control) == 1


def test_a_server_that_refuses_a_picture_does_not_see(upstream):
    upstream.answer = lambda _, body: (500, {}) if "image_url" in str(body) else None
    assert not connecting.connect_model(ModelOptions(remote_url=upstream.url), None).sees


async def test_a_server_that_goes_away_fails_the_job(scheduler):
    with model_server() as upstream:
        model = connecting.connect_model(ModelOptions(remote_url=upstream.url), scheduler)
    with pytest.raises(RequestError, match="model server cannot be reached"):
        await anext(model.generate(HELLO, 8, JobControl(SessionLock(), 0)))


def test_a_transcription_server_may_have_only_plain_json(upstream):
    upstream.next_answers((400, {}), path=TRANSCRIPTIONS)
    upstream.key = "open"
    connecting.connect_transcriber(ModelOptions(asr_url=upstream.url, asr_key="open", asr="mine"))
    assert b"mine" in (last := upstream.bodies(TRANSCRIPTIONS)[-1]) and b"verbose" not in last


def test_each_voice_is_tried_under_the_servers_own_name(upstream):
    options = ModelOptions(tts_url=upstream.url, tts_model="mine", voice=["marin=bella", "adam"])
    upstream.key = options.tts_key = "open"
    assert connecting.connect_voices(options, None).choose("marin", None).name == "bella"
    tried = [(body["model"], body["voice"]) for body in upstream.bodies(SPEECH)]
    assert tried == [("mine", "bella"), ("mine", "adam")]


@pytest.mark.parametrize(
    "shown",
    [
        lambda messages: messages,
        lambda messages: [each for each in messages if each["role"] != "system"],
        lambda messages: [each for each in messages if each["role"] != "tool"],
        lambda messages: messages[-1:],
        lambda messages: messages if all(each["role"] != "system" for each in messages) else None,
    ],
    ids=["everything", "no system", "no tool outputs", "last message", "refuses system"],
)
async def test_every_message_gets_through_a_servers_template(upstream, scheduler, shown):
    def templated(path, body):
        if path != CHAT or body.get("stream"):
            return None
        if (messages := shown(body["messages"])) is None:
            return 400, {"error": "System role not supported"}
        return 200, {"usage": {"prompt_tokens": len(str(messages).split())}}

    upstream.answer = templated
    model = connecting.connect_model(ModelOptions(remote_url=upstream.url), scheduler)
    async for _ in model.generate(CONTEXT, 8, JobControl(SessionLock(), 0)):
        pass
    sent = upstream.bodies()[-1]["messages"]
    assert re.findall(r"w(\d)", str(shown(sent))) == list("0123456789")
    if shown(probe := [{"role": role} for role in ("system", "tool", "user")]) == probe:
        assert {"system", "tool"} < {each["role"] for each in sent}


async def sent_for(model, upstream, control, **fields):
    async for _ in model.generate(HELLO, 8, control, DecodeOptions(decoding=Decoding(**fields))):
        pass
    return upstream.bodies()[-1]


async def test_llama_cpp_is_sent_its_own_names_and_can_have_a_sampler_switched_off(upstream):
    upstream.next_answers((200, {"data": [{"id": "a", "meta": {"n_ctx": 999}}]}), path="/v1/models")
    model = connecting.connect_model(ModelOptions(remote_url=upstream.url), None)
    sent = await sent_for(
        model, upstream, JobControl(SessionLock(), 0), top_k=0, repetition_penalty=2
    )
    assert (sent["top_k"], sent["repeat_penalty"]) == (0, 2)


async def test_a_server_that_takes_no_temperature_fails_a_request_but_not_a_call(upstream):
    upstream.answer = lambda _, body: (400, {}) if body and "temperature" in body else None
    model = connecting.connect_model(ModelOptions(remote_url=upstream.url), None)
    assert await sent_for(model, upstream, JobControl(SessionLock(), 0), temperature=0.6)
    with pytest.raises(RequestError, match="HTTP 400"):
        await sent_for(model, upstream, JobControl(SessionLock(), None), temperature=0.6)


@pytest.mark.parametrize(
    ("refuses", "salted", "cached"),
    [
        (lambda body: not isinstance(body.get("cache_salt", ""), str), SALTS, 8),
        (lambda body: "cache_salt" in body, {"prompt_cache_key"}, 0),
        (lambda body: False, SALTS, 0),
        (lambda body: SALTS & body.keys(), set(), 0),
    ],
    ids=["vLLM", "OpenAI", "llama.cpp", "strict"],
)
async def test_a_cache_hit_is_told_only_by_a_salted_server(upstream, refuses, salted, cached):
    def answer(path, body):
        if path != CHAT:
            return 200, {"data": [{"id": "a", "max_model_len": 999}]}
        usage = {"usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 8}}}
        if refuses(body):
            return 400, {}
        return [usage, *says("Yes")] if body.get("stream") else None

    upstream.answer = answer
    model = connecting.connect_model(ModelOptions(remote_url=upstream.url), None)
    upstream.requests.clear()
    await model.prefill(HELLO, control := JobControl(SessionLock(), 0, cache_salt="a1"))
    await model.score_choice(HELLO, ["Yes"], ["No"], control)
    *_, read = [each async for each in model.generate(HELLO, 8, control)]
    assert (read.tokens, read.cached_tokens) == (9, cached)
    sent = [{name for name in SALTS if body.get(name) == "a1"} for body in upstream.bodies()]
    assert sent == [salted] * 3
