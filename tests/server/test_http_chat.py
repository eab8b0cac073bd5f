"""`/v1/chat/completions` with the default models, through the `openai` SDK."""

import base64
import json

import openai
import pydantic
import pytest

from tests.support.media import b64, clip, image_url, photograph, sound_file, sound_in, speech
from tests.support.scripted import WEATHER

TOOLS = [{"type": "function", "function": {k: v for k, v in WEATHER.items() if k != "type"}}]
FRANCE = "What is the capital of France?"


@pytest.fixture
def chat(server):
    def create(*content, earlier=(), later=(), **fields):
        parts = [{"type": "text", "text": p} if isinstance(p, str) else p for p in content]
        messages = [*earlier, {"role": "user", "content": parts}, *later]
        fields = {"model": "gpt-4o", "max_tokens": 12, **fields}
        return server.sdk().chat.completions.create(messages=messages, **fields)

    return create


def text_of(reply):
    return reply.choices[0].message.content


def test_text_is_the_same_streamed_or_not_and_ends_at_a_stop(chat):
    whole = chat(FRANCE)
    *chunks, last = chat(FRANCE, stream=True, stream_options={"include_usage": True})
    assert "Paris" in text_of(whole) and whole.choices[0].message.audio is None
    assert "".join(each.choices[0].delta.content or "" for each in chunks) == text_of(whole)
    assert last.usage == whole.usage and whole.usage.completion_tokens > 0
    assert text_of(chat(FRANCE, stop=["ris"])) == text_of(whole).partition("ris")[0]
    assert chat("Tell a story.", max_tokens=2).choices[0].finish_reason == "length"


@pytest.mark.slow
def test_pictures_clips_and_speech_are_taken_in(chat):
    video = {"url": f"data:video/mp4;base64,{b64(clip([photograph('chelsea')] * 3))}"}
    assert (
        "cat" in text_of(chat({"type": "video_url", "video_url": video}, "Which animal?")).lower()
    )
    assert "cat" in text_of(chat(image_url(photograph("chelsea")), "Which animal?")).lower()
    mp3 = base64.encodebytes(sound_file(speech(FRANCE), "mp3", "libmp3lame")).decode()  # in lines
    for part in (
        {"type": "input_audio", "input_audio": {"data": mp3, "format": "mp3"}},
        {"type": "audio_url", "audio_url": {"url": f"data:audio/mpeg;base64,{mp3}"}},
    ):
        assert "Paris" in text_of(chat(part))


def test_a_spoken_reply_has_openais_shape_and_can_be_named_later(chat):
    spoken = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "mp3"}}
    audio = chat(FRANCE, **spoken).choices[0].message.audio
    container, seconds = sound_in(base64.b64decode(audio.data))
    assert "Paris" in audio.transcript and container == "mp3" and seconds > 0.3
    asked = {"role": "user", "content": FRANCE}
    by_id, by_text = (
        chat("Thanks.", earlier=[asked, {"role": "assistant", **said}], max_tokens=1)
        for said in ({"audio": {"id": audio.id}}, {"content": audio.transcript})
    )
    assert by_id.usage == by_text.usage

    spoken["audio"]["format"] = "pcm16"
    deltas = [each.choices[0].delta for each in chat(FRANCE, **spoken, stream=True)]
    pieces = [each for delta in deltas if (each := delta.to_dict().get("audio"))]
    assert "".join(each.get("transcript", "") for each in pieces) == audio.transcript
    assert sum(len(base64.b64decode(each.get("data", ""))) for each in pieces) > 0.3 * 48_000
    assert "expires_at" in pieces[-1] and not any(delta.content for delta in deltas)


@pytest.mark.slow
def test_the_sdks_stream_helper_joins_a_spoken_reply(server, chat):
    asked = [{"role": "user", "content": FRANCE}]
    spoken = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "wav"}}
    with server.sdk().chat.completions.stream(
        model="a", messages=asked, stream_options={"include_usage": None}, **spoken
    ) as stream:
        audio = stream.until_done().get_final_completion().choices[0].message.audio
    assert sound_in(base64.b64decode(audio.data, validate=True))[1] > 0.3
    assert text_of(
        chat("Thanks.", earlier=[*asked, {"role": "assistant", "audio": {"id": audio.id}}])
    )


def test_vllm_omnis_clients_get_whole_files_in_the_content(chat):
    chunks = list(chat(FRANCE, stream=True, extra_body={"speaker": "chelsie"}))
    text = "".join(c.choices[0].delta.content or "" for c in chunks if c.modality == "text")
    sounds = [each.choices[0] for each in chunks if each.modality == "audio"]
    assert "Paris" in text and sounds and chunks[-1].choices[0].finish_reason
    for each in sounds:
        seconds = each.audio_metadata["frame_count"] / each.audio_metadata["sample_rate_hz"]
        assert sound_in(base64.b64decode(each.delta.content)) == ("wav", pytest.approx(seconds))


@pytest.mark.slow
def test_a_tool_is_called_and_its_output_is_used(chat):
    question, fields = "What's the weather in Paris?", {"tools": TOOLS, "max_tokens": 40}
    choice = chat(question, **fields).choices[0]
    (call,) = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls"
    assert json.loads(call.function.arguments) == {"city": "Paris"}
    named = {"type": "function", "function": {"name": "get_weather"}}
    chunks = chat(question, **fields, tool_choice=named, stream=True)
    (streamed,) = [c for chunk in chunks for c in chunk.choices[0].delta.tool_calls or ()]
    assert (streamed.index, streamed.function.arguments) == (0, call.function.arguments)
    output = {"role": "tool", "tool_call_id": call.id, "content": "It is 17 degrees and sunny."}
    assert "17" in text_of(chat(question, later=[choice.message, output], **fields))


def test_a_reply_follows_a_schema(server):
    class Answer(pydantic.BaseModel):
        is_capital: bool

    messages = [{"role": "user", "content": "Is Paris a capital?"}]
    reply = server.sdk().chat.completions.parse(
        model="a", messages=messages, response_format=Answer
    )
    assert isinstance(reply.choices[0].message.parsed, Answer)


@pytest.mark.parametrize(
    ("param", "part", "fields"),
    [
        ("n", "Hi", {"n": 2}),
        ("logprobs", "Hi", {"logprobs": True}),
        ("modalities[0]", "Hi", {"modalities": ["smell"]}),
        ("audio.format", "Hi", {"audio": {"format": "midi"}}),
        ("tools[0].function.name", "Hi", {"tools": [{"function": {"name": "a b"}}]}),
        ("tool_choice", "Hi", {"tool_choice": "required"}),
        ("messages[1].tool_call_id", "Hi", {"later": [{"role": "tool", "tool_call_id": "x"}]}),
        ("messages[1].audio.id", "Hi", {"later": [{"role": "assistant", "audio": {"id": "x"}}]}),
        ("messages", "1 2 " * 9_000, {}),
        ("messages[0].content[0].type", {"type": "file"}, {}),
        ("messages[0].content[0].video_url", {"type": "video_url", "video_url": "data:,AAAA"}, {}),
        ("messages[0].content[0].audio_url", {"type": "audio_url", "audio_url": "data:,AAAA"}, {}),
        ("messages[0].content[0].image_url", {"type": "image_url", "image_url": "file:///a"}, {}),
    ],
    ids=lambda value: str(value)[:36],
)
def test_a_refusal_names_the_field(chat, param, part, fields):
    with pytest.raises(openai.BadRequestError) as refused:
        chat(part, **fields, stream=True)
    assert refused.value.param == param


def test_routes_that_draw_name_their_flag(server, chat):
    for ask in (
        lambda: chat("A cat", modalities=["image"]),
        lambda: server.sdk().images.generate(prompt="A cat"),
        lambda: server.sdk().images.edit(image=b"x", prompt="A cat"),
    ):
        with pytest.raises(openai.NotFoundError, match="--diffusion"):
            ask()


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_reply(server, stream):
    endless = {
        "type": "object",
        "required": ["a"],
        "properties": {"a": {"minItems": 4_000, "type": "array"}},
    }
    body = {
        "messages": [{"role": "user", "content": "Count."}],
        "response_format": {"type": "json_schema", "json_schema": {"schema": endless}},
    }
    with server.abandoned("/v1/chat/completions", json=body | {"stream": stream}):
        pass
    server.wait_idle(seconds=10)
