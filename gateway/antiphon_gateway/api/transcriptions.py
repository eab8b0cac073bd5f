"""Serves `/v1/audio/transcriptions` and `/v1/audio/translations`."""

import zlib
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from msgspec import Meta, Struct
from starlette.responses import PlainTextResponse, Response

from antiphon_gateway.api import subtitles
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

_GRANULARITIES = "timestamp_granularities"
_AROUND_WORDS = ' .,;:!?…¿¡"“”„«»()—–。、，！？；：「」『』؟،।'  # OpenAI's words come without these
# Fields with the only values that are served, which are what happens without them.
_FIXED: dict[str, tuple[set[str], str]] = {
    _GRANULARITIES: ({"segment", "word"}, "Expected segment or word"),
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


async def transcribe(
    limiter: RequestLimiter, request: BufferedRequest, *, translate: bool = False
) -> Response:
    require_language(limiter.engine(TALKER))
    if translate and not limiter.engine(TALKER).translates:
        message = (
            "The speech recogniser was not trained to translate. Give --asr a multilingual "
            "Whisper that is not turbo or distilled, such as openai/whisper-large-v3."
        )
        raise RequestError(ErrorCode.MODEL_NOT_LOADED, message)
    form = await read_form(request)
    fields = form.fields(_Fields)
    if "file" not in form.files:
        raise RequestError(ErrorCode.MISSING_PARAMETER, "file: Upload a sound file.", "file")
    _refuse_unserved(form, fields)
    wants_words = _wants_words(form, fields, translate)
    languages: tuple[str, ...] = ()
    for param in ("language", "languages"):
        codes = engine_requests.language_codes(name[:35] for name in form.texts.get(param, ()))
        engine_requests.check_languages(codes, limiter.engine(TALKER), param)
        languages += tuple(code for code in codes if code not in languages)
    prompt = engine_requests.hearing_prompt(fields.prompt, form.texts.get("keywords", ()))

    await limiter.admit(request)
    jobs, file = limiter.jobs(request, TALKER), form.files["file"][-1]
    has_cues = fields.response_format in ("srt", "vtt")
    times: link.WordTimes = "exact" if wants_words else "estimated" if has_cues else "none"
    hints = languages, prompt, fields.temperature
    heard = passages(jobs, file, "file", *hints, translate=translate, word_times=times)
    if fields.stream:
        return await event_stream(_events(heard), ends_with_done=True)
    if has_cues:
        cues = [cue async for passage in heard for cue in subtitles.cues(passage.words)]
        return PlainTextResponse(subtitles.written(cues, fields.response_format))
    *spoken, end = [passage async for passage in heard]
    text = " ".join(passage.text for passage in spoken)
    if fields.response_format == "text":
        return PlainTextResponse(f"{text}\n")
    answer: Json = {"text": text, "usage": {"type": "duration", "seconds": round(end.end, 3)}}
    if fields.response_format == "verbose_json":
        longest = max(spoken, key=lambda passage: len(passage.text), default=end)
        answer |= {
            "task": "translate" if translate else "transcribe",
            "language": "english" if translate else longest.language or next(iter(languages), ""),
            "duration": round(end.end, 3),
            "segments": [_segment(at, each, fields.temperature) for at, each in enumerate(spoken)],
        }
    if wants_words:
        answer["words"] = [_word(word) for passage in spoken for word in passage.words]
    return json_response(answer)


def _refuse_unserved(form: Form, fields: _Fields) -> None:
    for name, (served, cause) in _FIXED.items():
        if set(form.texts.get(name, ())) - served:
            param = name.replace("[", ".").removesuffix("]")
            raise RequestError(ErrorCode.INVALID_VALUE, f"{param}: {cause}.", param)
    if fields.stream and fields.response_format not in ("json", "text"):
        message = "response_format: A stream has only the text; leave out stream."
        raise RequestError(ErrorCode.INVALID_VALUE, message, "response_format")


def _wants_words(form: Form, fields: _Fields, translate: bool) -> bool:
    if "word" not in form.texts.get(_GRANULARITIES, ()):
        return False
    if translate:
        cause = "The words of a translation are not timed"
    elif fields.response_format != "verbose_json":
        cause = "Timed words need the response_format verbose_json"
    else:
        return True
    raise RequestError(ErrorCode.INVALID_VALUE, f"{_GRANULARITIES}: {cause}.", _GRANULARITIES)


async def passages(
    jobs: EngineJobs,
    data: bytes,
    param: str,
    languages: tuple[str, ...] = (),
    prompt: str = "",
    temperature: float = 0.0,
    *,
    translate: bool = False,
    word_times: link.WordTimes = "none",
) -> AsyncIterator[link.Passage]:
    job = jobs.new_job()
    asked = languages, prompt, temperature, translate, word_times
    jobs.send(link.Transcribe(jobs.id, job, *asked, data=data))
    try:
        async for report in jobs.reports(job):
            if isinstance(report, link.Passage):
                yield report
    except RequestError as error:
        if error.code in (ErrorCode.INVALID_MEDIA, ErrorCode.TOO_LARGE):
            raise RequestError(error.code, f"{param}: {error.message}", param) from None
        if error.code is ErrorCode.INVALID_VALUE and word_times == "exact":
            message = f"{_GRANULARITIES}: {error.message}"
            raise RequestError(error.code, message, _GRANULARITIES) from None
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


def _word(word: link.TimedText) -> Json:
    text = word.text.strip(_AROUND_WORDS)
    return {"word": text, "start": round(word.start, 3), "end": round(word.end, 3)}
