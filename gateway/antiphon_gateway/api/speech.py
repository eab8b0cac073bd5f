"""Serves `/v1/audio/speech` and `/v1/audio/voices`."""

import re
from collections.abc import AsyncIterator
from typing import Annotated, Literal

from msgspec import Meta, Struct
from starlette.responses import Response, StreamingResponse

from antiphon_gateway.api.limiter import RequestLimiter
from antiphon_gateway.conversation.state import engine_requests
from antiphon_gateway.conversation.state.engine_requests import require_language
from antiphon_gateway.engines.pool import TALKER
from antiphon_gateway.parsing import Json, decoded
from antiphon_gateway.runtime.engine_jobs import EngineJobs
from antiphon_gateway.runtime.sound_files import MEDIA_TYPES, SoundFile, SoundFormat
from antiphon_gateway.web.endpoint import BufferedRequest, json_response
from antiphon_gateway.web.sse import begun, event_stream
from antiphon_protocol import limits, link
from antiphon_protocol.audio import OPENAI_VOICES, AudioFormat, Rate
from antiphon_protocol.errors import ErrorCode, RequestError, refuse_given
from antiphon_protocol.sampling import require_words

# vLLM-Omni's clients name a language in English.
_LANGUAGES = {
    "chinese": "zh",
    "english": "en",
    "french": "fr",
    "german": "de",
    "italian": "it",
    "japanese": "ja",
    "korean": "ko",
    "portuguese": "pt",
    "russian": "ru",
    "spanish": "es",
}
# The Agents SDK always sends this, which asks only for what every voice does.
_READ_AS_WRITTEN = re.compile(r"You will receive partial sentences\.[^.]{0,40}read out the text\.")
_MODELS_WITHOUT_INSTRUCTIONS = ("tts-1", "tts-1-hd")  # OpenAI ignores them for these too


class _VoiceId(Struct):
    id: str


Voice = str | _VoiceId | None


def voice_name(*voices: Voice) -> str:
    """Returns the name of the first voice that is given."""
    voice = next(filter(None, voices), "")
    return (voice if isinstance(voice, str) else voice.id)[: limits.NAME_CHARS]


def language_code(given: str | None) -> str | None:
    """Returns a language's code, or None to leave the language to the voice."""
    codes = engine_requests.language_codes([given[:35]] if given else [])
    return _LANGUAGES.get(codes[0], codes[0]) if codes else None


class _Body(Struct):
    input: Annotated[str, Meta(max_length=limits.SPEECH_CHARS)]
    voice: Voice = None
    speaker: Voice = None
    response_format: SoundFormat | None = None
    speed: Annotated[float, Meta(ge=0.25, le=4)] | None = None
    sample_rate: Rate | None = None
    stream: bool | None = None
    stream_format: Literal["audio", "sse"] | None = None
    ref_audio: object = None
    ref_text: object = None
    speaker_embedding: object = None
    model: object = None
    language: str | None = None
    instructions: str | None = None
    seed: int | None = None
    task_type: Literal["CustomVoice"] | None = None  # the others clone or design a voice
    extra_params: object = None

    def __post_init__(self) -> None:
        cloning = ("ref_audio", "ref_text", "speaker_embedding")
        refuse_given(self, cloning, "The served voices cannot be cloned")
        refuse_given(self, ["extra_params"], "The served voices take none")
        asked = _READ_AS_WRITTEN.sub("", self.instructions or "", count=1).strip()
        if asked and self.model not in _MODELS_WITHOUT_INSTRUCTIONS:
            message = "instructions: The served voices take none; choose a voice and a speed."
            raise RequestError(ErrorCode.INVALID_VALUE, message, "instructions")
        if self.seed not in (None, -1):
            message = "seed: The served voices cannot be seeded."
            raise RequestError(ErrorCode.INVALID_VALUE, message, "seed")


def voices(limiter: RequestLimiter) -> Response:
    require_language(limiter.engine(TALKER))
    return json_response({"voices": limiter.engine(TALKER).voices, "uploaded_voices": []})


async def speak(limiter: RequestLimiter, request: BufferedRequest) -> Response:
    require_language(limiter.engine(TALKER))
    body = decoded(request.data, _Body)
    require_words(body.input, "input")
    voice, rate = voice_name(body.voice, body.speaker), body.sample_rate or 24_000
    format = body.response_format or (
        "mp3" if voice in OPENAI_VOICES and not body.stream else "wav"
    )
    how = body.stream_format or ("sse" if body.stream else None)
    words = len(body.input.split())  # the voices have no tokens
    usage = {"input_tokens": words, "output_tokens": 0, "total_tokens": words}
    headers = {f"X-VLLM-OMNI-{k.replace('_', '-').upper()}": str(v) for k, v in usage.items()}

    await limiter.admit(request)
    language = language_code(body.language)
    speech = link.Speech(AudioFormat(rate=rate), body.speed or 1.0, voice, language, bool(language))
    sounds = _sounds(limiter.jobs(request, TALKER), body.input, speech)
    file = SoundFile(format, rate, limiter.jobs(request, TALKER))
    if how is None and format in ("wav", "flac"):  # whose headers give the length
        data = await file.add(b"".join([pcm async for pcm in sounds]), last=True)
        return Response(data, headers=headers, media_type=MEDIA_TYPES[format])
    if how == "sse":
        return await _events(_pieces(sounds, file), format, usage)
    pieces = await begun(_pieces(sounds, file))
    return StreamingResponse(pieces, headers=headers, media_type=MEDIA_TYPES[format])


async def _sounds(jobs: EngineJobs, text: str, speech: link.Speech) -> AsyncIterator[bytes]:
    job, request = jobs.new_job(), link.Request((), limits.OUTPUT_TOKENS, speech, script=text)
    jobs.send(link.Generate(jobs.id, job, request, due_ms=None, purpose="request"))
    try:
        async for report in jobs.reports(job):
            if isinstance(report, link.Sound):
                yield report.data
                jobs.send(link.Credit(jobs.id, job, len(report.data)))
    except RequestError as error:
        if error.code is ErrorCode.UNSUPPORTED_LANGUAGE:
            error.param = error.message.partition(":")[0]  # "language" or "input"
        raise


async def _pieces(sounds: AsyncIterator[bytes], file: SoundFile) -> AsyncIterator[bytes]:
    async for pcm in sounds:
        yield await file.add(pcm, last=False)
    yield await file.add(b"", last=True)


async def _events(pieces: AsyncIterator[bytes], format: str, usage: dict[str, int]) -> Response:
    failure: Json = {"type": "speech.audio.error"}

    async def events() -> AsyncIterator[Json]:
        async for piece in pieces:
            if piece:
                yield {"type": "speech.audio.delta", "audio": piece, "response_format": format}
                failure.update(partial_audio=True, action="discard")
        details = {"text_tokens": usage["input_tokens"], "audio_tokens": 0}
        yield {"type": "speech.audio.done", "usage": {**usage, "input_token_details": details}}

    return await event_stream(events(), failure=failure.copy)
