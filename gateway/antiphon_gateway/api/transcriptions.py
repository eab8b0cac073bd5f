"""Serves `/v1/audio/transcriptions`."""

import html
import zlib
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from msgspec import Meta, Struct
from starlette.responses import PlainTextResponse, Response

from antiphon_gateway.api.limiter import RequestLimiter
from antiphon_gateway.conversation.state import engine_requests
from antiphon_gateway.conversation.state.engine_requests import require_language
from antiphon_gateway.engines.pool import TALKER
from antiphon_gateway.parsing import Json
from antiphon_gateway.runtime.engine_jobs import EngineJobs
from antiphon_gateway.web.endpoint import BufferedRequest, json_response
from antiphon_gateway.web.forms import Form, read_form
from antiphon_gateway.web.sse import event_stream
from antiphon_protocol import link
from antiphon_protocol.errors import ErrorCode, RequestError

# Fields with the only values that are served, which are what happens without them.
_FIXED: dict[str, tuple[set[str], str]] = {
    "timestamp_granularities": ({"segment"}, "Only segments are timed"),
    "include": (set(), "Log probabilities are not served"),
    "known_speaker_names": (set(), "Speakers are not told apart"),
    "known_speaker_references": (set(), "Speakers are not told apart"),
    "chunking_strategy": ({"auto"}, "Expected auto, or the type server_vad"),
    "chunking_strategy[type]": ({"server_vad"}, "Expected server_vad"),
    "chunking_strategy[threshold]": ({"0.5"}, "It is fixed at 0.5"),
    "chunking_strategy[prefix_padding_ms]": ({"300"}, "It is fixed at 300"),
    "chunking_strategy[silence_duration_ms]": (set(), "It follows from a segment's length"),
}


class _Fields(Struct):
    prompt: str = ""
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    stream: bool = False
    temperature: Annotated[float, Meta(ge=0, le=1)] = 0.0


async def transcribe(limiter: RequestLimiter, request: BufferedRequest) -> Response:
    require_language(limiter.engine(TALKER))
    form = await read_form(request)
    fields = form.fields(_Fields)
    if "file" not in form.files:
        raise RequestError(ErrorCode.MISSING_PARAMETER, "file: Upload a sound file.", "file")
    _refuse_unserved(form, fields)
    languages: tuple[str, ...] = ()
    for param in ("language", "languages"):
        codes = engine_requests.language_codes(name[:35] for name in form.texts.get(param, ()))
        engine_requests.check_languages(codes, limiter.engine(TALKER), param)
        languages += tuple(code for code in codes if code not in languages)
    prompt = engine_requests.hearing_prompt(fields.prompt, form.texts.get("keywords", ()))

    await limiter.admit(request)
    jobs, file = limiter.jobs(request, TALKER), form.files["file"][-1]
    heard = passages(jobs, file, "file", languages, prompt, fields.temperature)
    if fields.stream:
        return await event_stream(_events(heard), ends_with_done=True)
    *spoken, end = [passage async for passage in heard]
    text = " ".join(passage.text for passage in spoken)
    if fields.response_format == "text":
        return PlainTextResponse(f"{text}\n")
    if fields.response_format in ("srt", "vtt"):
        return PlainTextResponse(_subtitles(spoken, fields.response_format))
    answer = {"text": text, "usage": {"type": "duration", "seconds": round(end.end, 3)}}
    if fields.response_format == "verbose_json":
        longest = max(spoken, key=lambda passage: len(passage.text), default=end)
        answer |= {
            "task": "transcribe",
            "language": longest.language or next(iter(languages), ""),
        }
        segments = [_segment(at, each, fields.temperature) for at, each in enumerate(spoken)]
        return json_response({**answer, "duration": round(end.end, 3), "segments": segments})
    return json_response(answer)


def _refuse_unserved(form: Form, fields: _Fields) -> None:
    for name, (served, cause) in _FIXED.items():
        if set(form.texts.get(name, ())) - served:
            param = name.replace("[", ".").removesuffix("]")
            raise RequestError(ErrorCode.INVALID_VALUE, f"{param}: {cause}.", param)
    if fields.stream and fields.response_format not in ("json", "text"):
        message = "response_format: A stream has only the text; leave out stream."
        raise RequestError(ErrorCode.INVALID_VALUE, message, "response_format")


async def passages(
    jobs: EngineJobs,
    data: bytes,
    param: str,
    languages: tuple[str, ...] = (),
    prompt: str = "",
    temperature: float = 0.0,
) -> AsyncIterator[link.Passage]:
    job = jobs.new_job()
    jobs.send(link.Transcribe(jobs.id, job, languages, prompt, temperature, data=data))
    try:
        async for report in jobs.reports(job):
            if isinstance(report, link.Passage):
                yield report
    except RequestError as error:
        if error.code in (ErrorCode.INVALID_MEDIA, ErrorCode.TOO_LARGE):
            raise RequestError(error.code, f"{param}: {error.message}", param) from None
        raise


async def _events(heard: AsyncIterator[link.Passage]) -> AsyncIterator[Json]:
    texts: list[str] = []
    async for passage in heard:
        if passage.text:
            texts.append(f" {passage.text}" if texts else passage.text)
            yield {"type": "transcript.text.delta", "delta": texts[-1]}
    yield {"type": "transcript.text.done", "text": "".join(texts)}


def _segment(index: int, passage: link.Passage, temperature: float) -> Json:
    text = passage.text.encode()
    return {
        "id": index,
        "seek": round(passage.start * 100),
        "start": round(passage.start, 3),
        "end": round(passage.end, 3),
        "text": f" {passage.text}",
        "tokens": [],
        "temperature": temperature,
        "avg_logprob": passage.confidence,
        "compression_ratio": len(text) / len(zlib.compress(text)),
        "no_speech_prob": passage.no_speech,
    }


def _subtitles(spoken: list[link.Passage], format: str) -> str:
    def time(seconds: float) -> str:
        whole, ms = divmod(round(seconds * 1000), 1000)
        mark = "," if format == "srt" else "."
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{ms:03}"

    cues = ["WEBVTT\n\n"] if format == "vtt" else []
    for number, each in enumerate(spoken, start=1):
        span, text = f"{time(each.start)} --> {time(each.end)}", " ".join(each.text.split())
        if format == "srt":
            cues.append(f"{number}\n{span}\n{text}\n\n")
        else:
            cues.append(f"{span}\n{html.escape(text, quote=False)}\n\n")
    return "".join(cues)
