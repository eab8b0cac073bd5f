"""Over HTTP, a field that is not served is refused by name, unless its value asks for nothing."""

import msgspec
import pytest

from antiphon_gateway.runtime.drawing import Drawing
from antiphon_protocol.errors import RequestError
from antiphon_protocol.link import DiffusionInfo
from antiphon_protocol.sampling import Sampling
from tests.support.media import image_url, photograph, sound_file
from tests.support.parrot import PARROT, tone
from tests.support.scripted import INFO
from tests.support.servers import running

HELLO = {"role": "user", "content": "Hello"}
PICTURE = image_url(photograph("coffee").resize((32, 32)))
USUAL = {
    "chat": ("/v1/chat/completions", {"messages": [HELLO]}),
    "tick": (
        "/v1/chat/completions",
        {"messages": [{"role": "user", "content": [PICTURE]}], "session_id": "a"},
    ),
    "speech": ("/v1/audio/speech", {"input": "Hello", "response_format": "pcm"}),
    "images": ("/v1/images/generations", {"prompt": "A cat"}),
    "transcription": ("/v1/audio/transcriptions", {}),
    "translation": ("/v1/audio/translations", {}),
}
AGENTS_SDK = (
    "You will receive partial sentences. Do not complete the sentence just read out the text."
)
# Each field has a value that asks for nothing, and then one that is refused.
FIELDS = {
    "chat": {
        "temperature": (None, 3),
        "logit_bias": ({}, {"5": -100}),
        "top_logprobs": (0, 2),
        "function_call": ("none", {"name": "look"}),
        "web_search_options": (None, {}),
        "moderation": (None, {"model": "any"}),
        "reasoning_effort": ("none", "high"),
        "chat_template_kwargs": ({"enable_thinking": False}, {"enable_thinking": True}),
        "guided_choice": ([], ["yes"]),
        "min_tokens": (0, 5),
        "add_generation_prompt": (True, False),
    },
    "tick": {
        "n": (1, 2),
        "tools": ([], [{"function": {"name": "look"}}]),
        "response_format": ({"type": "text"}, {"type": "json_object"}),
        "modalities": (["text"], ["text", "audio"]),
        "stop": ([], ["."]),
    },
    "speech": {
        "instructions": (AGENTS_SDK, f"{AGENTS_SDK} Whisper."),
        "language": ("English", "French"),
        "seed": (None, 0),
        "task_type": ("CustomVoice", "VoiceDesign"),
        "ref_text": ("", "Hello"),
    },
    "images": {
        "quality": ("auto", "high"),
        "style": ("vivid", "natural"),
        "complexity": (None, "high"),
        "resolution": (None, 640),
    },
    "transcription": {
        "languages[]": (["en"], ["en", "xx"]),
        "include[]": ([], ["logprobs"]),
        "known_speaker_names[]": ([], ["Ada"]),
        "chunking_strategy[threshold]": ("0.5", "0.9"),
        "temperature": ("0", "3"),
        "timestamp_granularities[]": (["segment"], ["word"]),
    },
}


@pytest.fixture(scope="module")
def post():
    def post(route, fields):
        path, usual = USUAL[route]
        if route in ("transcription", "translation"):
            return server.post(path, data=fields, files={"file": sound_file(tone(0.5))})
        return server.post(path, usual | fields)

    with running("serve", "--port=0", "--diffusion=any", env=PARROT) as server:
        server.wait_ready()
        yield post


@pytest.mark.parametrize("route", FIELDS)
def test_values_that_ask_for_nothing_are_accepted(post, route):
    answer = post(route, {name: neutral for name, (neutral, _) in FIELDS[route].items()})
    assert answer.is_success, answer.text


@pytest.mark.parametrize(("route", "name"), [(r, name) for r in FIELDS for name in FIELDS[r]])
def test_any_other_is_refused_by_name(post, route, name):
    answer = post(route, {name: FIELDS[route][name][1]})
    assert answer.status_code == 400
    param, error = name.removesuffix("[]").replace("[", ".").rstrip("]"), answer.json()["error"]
    assert error.startswith(f"{param}:") if route == "tick" else error["param"] == param


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"modalities": ["audio"], "language": "French"}, "language"),
        (
            {"messages": [{"role": "assistant", "content": [PICTURE]}]},
            "messages[0].content[0].type",
        ),
        (
            {"messages": [{"role": "assistant", "function_call": {"name": "look"}}]},
            "messages[0].function_call",
        ),
    ],
    ids=["language", "picture", "function_call"],
)
def test_what_a_chat_would_lose_is_refused(post, fields, param):
    assert post("chat", fields).json()["error"]["param"] == param


def test_instructions_are_accepted_for_a_model_that_has_none_at_openai(post):
    assert post("speech", {"model": "tts-1", "instructions": "Whisper."}).is_success


def test_subtitles_are_not_streamed_as_plain_text(post):
    answer = post("transcription", {"stream": "true", "response_format": "srt"})
    assert answer.json()["error"]["param"] == "response_format"


def test_a_recogniser_that_cannot_translate_says_so(post):
    answer = post("translation", {})
    assert (answer.status_code, answer.json()["error"]["code"]) == (404, "model_not_loaded")
    assert "not trained to translate" in answer.text and "--asr" in answer.text


def test_a_negative_prompt_is_refused_for_a_pipeline_that_takes_none():
    engine = msgspec.structs.replace(INFO, diffusion=DiffusionInfo("a", 64, negative_prompts=False))
    Drawing("A cat", Sampling(negative_prompt="")).check(engine)
    with pytest.raises(RequestError, match="negative_prompt: The pipeline takes none"):
        Drawing("A cat", Sampling(negative_prompt="A dog")).check(engine)
