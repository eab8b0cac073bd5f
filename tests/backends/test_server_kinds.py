"""What start-up finds on each kind of server, what it says, and what is then sent."""

import json

import numpy as np
import openai
import pytest
from PIL import Image

from antiphon_engine.backends.remote import connecting
from antiphon_engine.interfaces import (
    HEARING_RATE,
    DecodeOptions,
    FunctionCall,
    Picture,
    PromptMessage,
    Segment,
    Token,
    generate_text,
)
from antiphon_engine.scheduling.scheduler import JobControl, SessionLock
from antiphon_engine.tools.caller import open_caller
from antiphon_protocol.decoding import Decoding
from antiphon_protocol.errors import CommandError, ErrorCode, RequestError
from antiphon_protocol.link import Tool, Toolbox, ToolUse
from antiphon_protocol.process.options import ModelOptions
from tests.support import server_mocks as mocks
from tests.support.model_server import CHAT, SPEECH, TRANSCRIPTIONS, model_server, says
from tests.support.server_mocks import MODELS, OLLAMA_CHAT

HELLO = [PromptMessage("user", ["Hello"])]
SECOND = np.zeros(HEARING_RATE, np.float32)
TOOLS = Toolbox((Tool("ring", "Rings someone.", '{"properties": {"who": {"type": "string"}}}'),))


@pytest.fixture
def upstream():
    with model_server() as server:
        yield server


@pytest.fixture
def connect(upstream, scheduler):
    def connected(answer, **options):
        upstream.answer = answer
        return connecting.connect_model(ModelOptions(remote_url=upstream.url, **options), scheduler)

    return connected


@pytest.fixture
def control():
    return JobControl(SessionLock(), 0)


async def reply(model, control, messages=HELLO, toolbox=TOOLS, most=8):
    outputs = [each async for each in open_caller(model).generate(messages, toolbox, most, control)]
    tokens = [each for each in outputs if isinstance(each, Token)]
    calls = [(each.name, each.arguments) for each in outputs if isinstance(each, FunctionCall)]
    return "".join(each.text for each in tokens), calls, any(each.cut_short for each in tokens)


async def test_ollama_is_told_not_to_think(connect, control, capsys):
    model = connect(mocks.ollama("thinking", "tools"))
    assert await generate_text(model, HELLO, 8, control) == "Yes."
    assert not model.thinking_tokens
    assert capsys.readouterr().out == (
        "The model server (Ollama 0.24.0) has window: 4,096 tokens; pictures: no; tools: yes; "
        "log probabilities: no; thinking: switched off.\n"
    )


async def test_ollama_behind_a_proxy_for_v1_is_told_not_to_think(connect, upstream, control):
    def proxied(path, body):
        if path == CHAT and body.get("reasoning_effort") != "none":
            return mocks.completion("length", reasoning=mocks.THOUGHTS)
        return None

    await generate_text(connect(proxied), HELLO, 8, control)
    assert upstream.bodies()[-1].items() >= {"reasoning_effort": "none", "max_tokens": 8}.items()


@pytest.mark.parametrize("template", ["harmony", "unswitched"])
async def test_a_model_that_must_think_still_fills_a_short_budget(
    connect, upstream, control, caplog, template
):
    model = connect(mocks.ollama("thinking", template=template))
    assert await generate_text(model, HELLO, 8, control) == "Yes."
    assert upstream.bodies(OLLAMA_CHAT)[-1]["think"] == "low"
    assert "cannot stop this model's thinking" in caplog.text


async def test_thoughts_in_the_text_are_not_counted_as_the_reply(connect, upstream, control):
    thought = mocks.completion("length", content="<think>Well")
    model = connect(lambda path, _: thought if path == CHAT else None)
    upstream.next_answers(says("<think>", *["hm "] * 20, "</think>", "Yes", "."))
    assert await reply(model, control) == ("Yes.", [], False)
    upstream.next_answers(says(*["la "] * 20))
    assert await reply(model, control, most=3) == ("la la la ", [], True)


async def test_the_operator_may_ask_for_thinking(connect, upstream, control, caplog):
    model = connect(mocks.ollama("thinking"), remote_args='{"reasoning_effort": "high"}')
    assert await generate_text(model, HELLO, 8, control) == "Yes."
    assert upstream.bodies(OLLAMA_CHAT)[-1]["think"] == "high"
    assert "cannot stop" not in caplog.text


@pytest.mark.parametrize(("window", "history"), [(4_096, 2_048), (32_768, 4_096)])
def test_the_history_fits_ollamas_window(connect, caplog, window, history):
    model = connect(mocks.ollama(window=window), model="a")
    assert (model.window, model.history_tokens) == (window, history)
    assert ("OLLAMA_CONTEXT_LENGTH=8192" in caplog.text) == (window == 4_096)


@pytest.mark.parametrize(("is_parallel", "calls"), [(False, 4), (True, None)])
def test_an_ollama_with_one_slot_is_found_out(connect, caplog, is_parallel, calls):
    assert connect(mocks.ollama(is_parallel=is_parallel)).most_calls == calls
    assert ("OLLAMA_NUM_PARALLEL" in caplog.text) != is_parallel


@pytest.mark.parametrize("capabilities", [(), ("vision",)])
def test_ollama_sees_only_if_its_model_does(connect, caplog, capabilities):
    assert connect(mocks.ollama(*capabilities)).sees == bool(capabilities)
    assert ("lists vision" in caplog.text) != bool(capabilities)


async def test_ollama_keeps_a_models_sampling_unless_it_is_given_one(connect, upstream, control):
    own = {"keep_alive": -1, "stop": "END", "options": {"num_ctx": 9_000}}
    model = connect(mocks.ollama(), remote_args=json.dumps(own))
    await generate_text(model, HELLO, 8, control)
    sent, always = upstream.bodies(OLLAMA_CHAT)[-1], {"num_ctx": 9_000, "stop": ["END"]}
    assert sent["options"] == always | {"num_predict": 8}
    assert (sent["keep_alive"], sent["truncate"]) == (-1, False)
    decoding = Decoding(temperature=0, top_k=3, repetition_penalty=1.5)
    await generate_text(model, HELLO, 9, control, DecodeOptions(decoding=decoding))
    given = {"num_predict": 9, "temperature": 0, "top_k": 3, "repeat_penalty": 1.5}
    assert upstream.bodies(OLLAMA_CHAT)[-1]["options"] == always | given


async def test_calls_and_pictures_go_in_ollamas_own_form(connect, upstream, control):
    model = connect(mocks.ollama("tools", "vision"))
    calls = [{"function": {"name": "ring", "arguments": {"who": who}}} for who in ("Al", "Bo")]
    upstream.next_answers(mocks.ollama_lines({"tool_calls": calls}), path=OLLAMA_CHAT)
    messages = [
        PromptMessage("user", [Picture(Image.new("RGB", (8, 8))), "Who is [img-7]?"]),
        PromptMessage("assistant", [ToolUse("1", "ring", '{"who": "Cy"}', "Busy")]),
    ]
    _, made, _ = await reply(model, control, messages)
    assert made == [("ring", '{"who": "Al"}'), ("ring", '{"who": "Bo"}')]
    user, assistant, tool = upstream.bodies(OLLAMA_CHAT)[-1]["messages"]
    assert user["content"] == "Who is [ img-7]?" and user["images"][0].startswith("/9j/")
    assert assistant["tool_calls"][0]["function"]["arguments"] == {"who": "Cy"}
    assert (tool["tool_name"], tool["content"]) == ("ring", "Busy")


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((400, {"error": "the input length exceeds the context length"}), "context length"),
        ((200, b'{"error": "the runner died"}\n'), "mid-answer: the runner died"),
        (mocks.ollama_lines({"content": "A"}, done_reason=None), "before it was whole"),
    ],
)
async def test_ollamas_faults_have_their_causes(connect, upstream, control, answer, cause):
    model = connect(mocks.ollama())
    upstream.next_answers(answer, path=OLLAMA_CHAT)
    with pytest.raises(RequestError, match=cause) as caught:
        await generate_text(model, HELLO, 8, control)
    assert (caught.value.code is ErrorCode.CONTEXT_TOO_LONG) == (answer[0] == 400)


@pytest.mark.parametrize("efforts", [("none", "low"), ("minimal", "low"), ("low",)], ids=str)
async def test_an_openai_reasoning_model_sees_and_answers(connect, upstream, control, efforts):
    model = connect(mocks.openai_reasoner(efforts))
    assert model.sees and model.takes_tools and not model.gives_logprobs
    assert await model.score_choice(HELLO, ["Yes"], ["No"], control) == 1
    assert await reply(model, control) == ("Yes.", [], False)
    assert upstream.bodies()[-1]["reasoning_effort"] == efforts[0]


def test_a_reasoning_model_may_still_refuse_a_picture(connect):
    assert not connect(mocks.openai_reasoner(["low"], sees=False)).sees


def test_a_403_stops_the_start_only_if_the_model_cannot_be_used(connect):
    assert connect(lambda path, _: (403, {}) if path == MODELS else None, model="a").name == "a"
    with pytest.raises(CommandError, match=r"HTTP 403\. Check its key, and that the key may use"):
        connect(lambda path, _: (403, {}) if path == CHAT else None)


@pytest.mark.parametrize("tool_parser", [False, True])
def test_vllms_missing_flags_are_named(connect, caplog, capsys, tool_parser):
    assert connect(mocks.vllm(tool_parser=tool_parser)).takes_tools == tool_parser
    flags = ("--enable-auto-tool-choice", "--tool-call-parser")
    assert [each in caplog.text for each in flags] == [not tool_parser] * 2
    assert "(vLLM) has window: 32,768 tokens" in capsys.readouterr().out


def test_gpt_oss_on_vllm_gets_the_least_effort_that_it_takes(connect):
    model = connect(mocks.vllm(harmony=True))
    assert (model.fields["reasoning_effort"], model.thinking_tokens) == ("low", 2_048)


async def test_a_server_that_refuses_tools_still_makes_a_required_call(connect, upstream, control):
    model = connect(mocks.vllm())
    with pytest.raises(RequestError, match="--enable-auto-tool-choice"):
        await reply(model, control)
    upstream.requests.clear()
    await open_caller(model).prefill(HELLO, TOOLS, control)
    upstream.next_answers(says('{"who": "Al"}'))
    _, made, _ = await reply(model, control, toolbox=Toolbox(TOOLS.tools, required=True))
    assert made == [("ring", '{"who": "Al"}')]
    assert ["tools" in body for body in upstream.bodies()] == [False, False]


def listing(**dates):
    cards = [{"id": name.replace("_", "-"), "shutdown_date": date} for name, date in dates.items()]
    return lambda path, _: (200, {"data": cards}) if path == MODELS else None


def field_names(form):
    return [part.split(b'"')[0] for part in form.split(b'form-data; name="')[1:]]


async def test_openais_lasting_recogniser_is_chosen_and_sent_languages(upstream, control, caplog):
    upstream.answer = listing(
        gpt_realtime_whisper=None, whisper_1="2027-02-26", gpt_transcribe=None
    )
    transcriber = connecting.connect_transcriber(ModelOptions(asr_url=upstream.url))
    assert "shuts down" not in caplog.text
    heard = 200, {"text": "Bonjour.", "languages": [{"code": "fr"}]}
    upstream.next_answers(heard, path=TRANSCRIPTIONS)
    segment = Segment(SECOND, languages=["de", "fr"])
    assert (await transcriber.transcribe(segment, control)).language == "fr"

    with openai.OpenAI(base_url=f"{upstream.url}/v1", api_key="any") as sdk:
        how = {"languages": ["de", "fr"], "response_format": "json"}
        sdk.audio.transcriptions.create(model="gpt-transcribe", file=b"RIFF", **how)
    ours, theirs = upstream.bodies(TRANSCRIPTIONS)[-2:]
    assert b"gpt-transcribe" in ours and sorted(field_names(ours)) == sorted(field_names(theirs))


def test_a_recogniser_under_another_name_is_known_by_its_answer(upstream):
    upstream.next_answers((200, {"text": "", "languages": []}), path=TRANSCRIPTIONS)
    transcriber = connecting.connect_transcriber(ModelOptions(asr_url=upstream.url, asr="ours"))
    sent = transcriber.request(Segment(SECOND, languages=["fr"]))["data"]
    assert sent["languages[]"] == ["fr"] and "language" not in sent


def test_a_server_with_no_list_and_no_whisper_1_is_asked_for_its_successor(upstream):
    upstream.answer = lambda path, body: (404, {}) if path == MODELS or b"whisper" in body else None
    connecting.connect_transcriber(ModelOptions(asr_url=upstream.url))
    assert b"gpt-transcribe" in upstream.bodies(TRANSCRIPTIONS)[-1]


def test_a_speech_model_that_will_close_or_has_closed_is_named(upstream, caplog):
    upstream.answer = listing(tts_1="2027-01-06", a_chat=None)
    connecting.connect_voices(options := ModelOptions(tts_url=upstream.url), None)
    assert "tts-1 shuts down on 2027-01-06" in caplog.text
    upstream.answer = lambda path, _: (404, {}) if path in (MODELS, SPEECH) else None
    with pytest.raises(CommandError, match=r"no model named tts-1.* leave out --tts-url"):
        connecting.connect_voices(options, None)
