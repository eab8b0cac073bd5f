"""Times each HTTP feature beside the usual program for it, on a small input and a large one."""

import argparse
import base64
import io
import json
import statistics
import time
import wave
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import httpx

from antiphon_bench import scenery
from antiphon_bench.own_server import own_server
from antiphon_client.internal.files import BYTES_A_SECOND, RATE
from antiphon_protocol.process.options import ModelOptions
from antiphon_studies import others, people, report
from antiphon_studies.speed import TOOLS, hotel_facts

_T = TypeVar("_T")
_Urls = tuple[str, str]  # Antiphon's, and the other program's
_PARTS = ("transcription", "speech", "chat")
_QUESTIONS = [
    "How do I stop bread from going stale?",
    "What should I see on a weekend in Edinburgh?",
    "Why do we have leap years?",
    "My laptop fan is very loud. What can I do?",
    "Explain what a mortgage is.",
    "I have a job interview tomorrow, and I'm nervous.",
]
_TOOL_REQUESTS = [
    "What's the weather like in Lisbon?",
    "Where is my parcel? The number is ZX4471.",
    "What do shares in Nokia cost?",
    "Is it raining in Cardiff?",
]
_CLIENT = httpx.Client(timeout=600, trust_env=False, headers={"Connection": "close"})
_REPLY_TOKENS = 48
_LONG_FILE_REPEATS = 3  # of all the recordings


def run(flags: list[str]) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--parts", nargs="+", choices=_PARTS, default=_PARTS)
    parser.add_argument("--preset", choices=["cpu", "small"], default="cpu")
    given, flags = parser.parse_known_args(flags)
    models = ModelOptions(preset=given.preset)
    # With a stated number of calls, the engine measures nothing while the other is being timed.
    with own_server(f"--preset={given.preset}", "--max-sessions=4", *flags) as own:
        report.row("", "Antiphon, the other, and how many times as fast Antiphon is")
        if "transcription" in given.parts:
            with others.whisper_server(models.asr) as theirs:
                _transcription((own.http, theirs))
        if "speech" in given.parts:
            with others.piper_server(models.voice[0]) as theirs:
                _speech((own.http, theirs))
        if "chat" in given.parts:
            with others.llama_server(models.model, "--ctx-size", 4_096, sees=True) as theirs:
                _chat((own.http, theirs), has_one_model=not models.vision_model)


def _compare(
    name: str, urls: _Urls, inputs: Sequence[_T], seconds: Callable[[str, _T], float]
) -> None:
    """Gives each input to both servers in turn. The first only warms them up."""

    def rested(url: str, given: _T) -> float:
        time.sleep(0.3)  # for the other server's threads to stop spinning
        return seconds(url, given)

    _, *rounds = ([rested(url, each) for url in urls] for each in inputs)
    ours, theirs = map(statistics.mean, zip(*rounds, strict=True))
    report.row(name, f"{ours * 1000:.1f} ms, {theirs * 1000:.1f} ms, {theirs / ours:.2f} x")


def _post(url: str, path: str, **request: Any) -> float:
    began = time.monotonic()
    _CLIENT.post(f"{url}/v1/{path}", **request).raise_for_status()
    return time.monotonic() - began


def _transcription(urls: _Urls) -> None:
    def seconds(url: str, pcm: bytes) -> float:
        with wave.open(file := io.BytesIO(), "wb") as writer:
            writer.setparams((1, 2, RATE, 0, "NONE", ""))
            writer.writeframes(pcm)
        form = {"files": {"file": ("speech.wav", file.getvalue())}, "data": {"language": "en"}}
        return _post(url, "audio/transcriptions", **form)

    clips = [each.pcm for each in people.short_recordings()]
    _compare("Transcribing 1 to 4 s", urls, clips, seconds)
    spoken = [each.pcm for each in people.debian_recordings()] * _LONG_FILE_REPEATS
    long = bytes(BYTES_A_SECOND // 2).join(spoken)
    _compare(f"Transcribing {len(long) // BYTES_A_SECOND} s", urls, [clips[0], long], seconds)


def _speech(urls: _Urls) -> None:
    def seconds(url: str, text: str) -> float:
        return _post(url, "audio/speech", json={"input": text, "response_format": "pcm"})

    def first_seconds(url: str, text: str) -> float:
        began, body = time.monotonic(), {"input": text, "response_format": "pcm"}
        with _CLIENT.stream("POST", f"{url}/v1/audio/speech", json=body) as response:
            first, *_ = (time.monotonic() for _ in response.raise_for_status().iter_bytes())
        return first - began

    _compare("The first sound of a sentence", urls, _QUESTIONS * 2, first_seconds)
    _compare("Speaking a sentence", urls, _QUESTIONS * 2, seconds)
    long = " ".join([*_QUESTIONS, *_TOOL_REQUESTS] * 8)
    _compare(f"Speaking {len(long)} characters", urls, [_QUESTIONS[0], long], seconds)


def _chat(urls: _Urls, *, has_one_model: bool) -> None:
    def token_seconds(url: str, question: str) -> float:
        times = _streamed(url, question)
        return (times[-1] - times[0]) / (len(times) - 1)

    def answer_seconds(url: str, content: object, **fields: Any) -> float:
        return _post(url, "chat/completions", json=_body(content) | fields)

    _compare("A token of a reply", urls, ["Tell me about owls.", *_QUESTIONS], token_seconds)
    for tokens, count in ((60, 4), (1_500, 1)):
        prompts = ["Hello.", *(hotel_facts(tokens, seed=tokens + at) for at in range(count))]
        name = f"A new prompt of about {tokens} tokens"
        _compare(name, urls, prompts, partial(answer_seconds, max_tokens=1))
    if has_one_model:
        asked = {"type": "text", "text": "Describe this picture."}
        turns = [[_picture(scene[0]), asked] for scene in scenery.scenes()[:5]]
        _compare("A turn with a picture", urls, turns, partial(answer_seconds, max_tokens=12))
    else:
        _compare("A turn that calls a tool", urls, _TOOL_REQUESTS, _call_seconds)


def _call_seconds(url: str, request: str) -> float:
    body = _body(request) | {"tools": [{"type": "function", "function": tool} for tool in TOOLS]}
    response = _CLIENT.post(f"{url}/v1/chat/completions", json=body).raise_for_status()
    if not (message := response.json()["choices"][0]["message"]).get("tool_calls"):
        print(f"  {url} gave no call, but {message['content']!r}")
    return response.elapsed.total_seconds()


def _picture(jpeg: bytes) -> dict[str, Any]:
    url = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _body(content: object) -> dict[str, Any]:
    system = {"role": "system", "content": "Answer in plain prose. /no_think"}
    messages = [system, {"role": "user", "content": content}]
    return {"model": "any", "messages": messages, "max_tokens": _REPLY_TOKENS, "temperature": 0}


def _streamed(url: str, question: str) -> list[float]:
    """Returns when each piece of text came."""
    body = _body(question) | {"stream": True}
    with _CLIENT.stream("POST", f"{url}/v1/chat/completions", json=body) as response:
        lines = response.raise_for_status().iter_lines()
        events = (json.loads(line[6:]) for line in lines if line.startswith("data: {"))
        texts = (c["delta"].get("content") for event in events for c in event["choices"])
        return [time.monotonic() for text in texts if text]
