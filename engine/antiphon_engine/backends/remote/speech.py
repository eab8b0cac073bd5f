"""Transcribes and speaks through an OpenAI-compatible speech server."""

import asyncio
import difflib
import io
import re
import statistics
import wave
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from antiphon_engine.backends.asr.whisper import cleaned
from antiphon_engine.backends.remote.messages import as_text
from antiphon_engine.backends.remote.shapes import Transcription
from antiphon_engine.backends.remote.upstream import Upstream, UpstreamError
from antiphon_engine.interfaces import HEARING_RATE, Heard, Segment, Sound
from antiphon_engine.media.pcm import to_bytes
from antiphon_engine.media.sound_files import decode_sound
from antiphon_engine.scheduling.pauses import resumed
from antiphon_engine.scheduling.scheduler import JobControl, Scheduler
from antiphon_engine.text.signs import SENTENCE_STOPS
from antiphon_engine.util import Floats
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.link import TimedText

_NOT_WORDS = re.compile(r"\[[^\]]*]|^\s*\([^)]*\)\s*$|[♪♫]")
# A server does not say how sure it was of a stop. This is enough to end a statement's turn.
_CLOSURE = 0.85


class RemoteTranscriber:
    route = "/audio/transcriptions"
    translates = True  # as far as is known until the server is asked

    def __init__(self, upstream: Upstream, model: str, response_format: str) -> None:
        self._upstream = upstream
        self._fields = {"model": model, "response_format": response_format}
        self.languages = list(LANGUAGES)
        self.takes_languages = model.startswith("gpt-transcribe")  # in place of `language`

    def request(self, segment: Segment) -> dict[str, Any]:
        fields: dict[str, Any] = dict(self._fields)
        if self.takes_languages and not segment.translate:
            fields["languages[]"] = list(segment.languages)
        elif len(segment.languages) == 1:
            fields["language"] = segment.languages[0]
        if segment.prompt and segment.surely_speech:  # or noise is written down as the prompt
            fields["prompt"] = as_text(segment.prompt)
        if segment.temperature:
            fields["temperature"] = str(segment.temperature)
        if self._asks_for_times(segment):
            fields["timestamp_granularities[]"] = ["word", "segment"]
        return {"data": fields, "files": {"file": ("speech.wav", _wav(segment.audio), "audio/wav")}}

    async def transcribe(self, segment: Segment, control: JobControl) -> Heard:
        answer = self._upstream.decoded(await self._post(segment), Transcription)
        passages = answer.segments or []
        no_speech = min((each.no_speech_prob or 0.0 for each in passages), default=0.0)
        confidence = statistics.fmean([each.avg_logprob or 0.0 for each in passages] or [0.0])
        if not (text := cleaned(answer.text, _NOT_WORDS, no_speech, not segment.surely_speech)):
            return Heard(segment.opening)
        text = _beginning_with(segment.opening, text)
        detected = answer.languages[0].code if answer.languages else ""
        name = (answer.language or detected).lower()  # OpenAI gives a name, and others a code
        language = name if name in LANGUAGES else TO_LANGUAGE_CODE.get(name)
        if segment.translate:  # a server may name the language of its text, and not the speaker's
            language = None
        # Most servers take one language or none, so of several one is named only if it strays.
        if language and len(allowed := segment.languages) > 1 and language not in allowed:
            likely = segment.likely_language
            likeliest = likely if likely in allowed else allowed[0]
            return await self.transcribe(replace(segment, languages=[likeliest]), control)
        closure = _CLOSURE if text.endswith(tuple(SENTENCE_STOPS)) else 0.0
        words = answer.words or [word for each in passages for word in each.words or ()]
        timed = [
            TimedText(each.word, each.start, each.end)
            for each in words
            if each.start is not None and each.end is not None
        ]
        return Heard(text, language, closure, confidence, no_speech, timed=timed)

    def _asks_for_times(self, segment: Segment) -> bool:
        is_verbose = self._fields["response_format"] == "verbose_json"
        return segment.wants_times and is_verbose and not segment.translate

    async def _post(self, segment: Segment) -> bytes:
        route = "/audio/translations" if segment.translate else self.route
        try:
            return await self._upstream.post(route, **self.request(segment))
        except UpstreamError as error:
            if segment.translate and error.status in (404, 405, 501):
                message = f"The server at --asr-url does not translate. {error.message}"
                raise RequestError(ErrorCode.MODEL_NOT_LOADED, message) from None
            if self._asks_for_times(segment) and error.status in (400, 422, 501):
                return await self._post(replace(segment, wants_times=False))
            raise


@dataclass(eq=False)
class RemoteVoice:
    upstream: Upstream
    scheduler: Scheduler
    model: str
    name: str
    rate: int = 24_000
    language: str = ""  # not known, so the server spells out numbers itself
    region: str = ""
    route = "/audio/speech"

    def request(self, phrase: str, speed: float) -> dict[str, Any]:
        # Unlike `pcm`, a WAV file says what its rate is.
        body = {"model": self.model, "voice": self.name, "input": phrase, "response_format": "wav"}
        return {"json": body if speed == 1 else body | {"speed": speed}}

    def samples(self, file: bytes) -> list[Floats]:
        try:
            return list(decode_sound(file, self.rate))
        except RequestError:
            raise self.upstream.error("gave an answer that is not a sound file") from None

    async def speak(self, phrase: str, speed: float, control: JobControl) -> AsyncGenerator[Sound]:
        file = await self.upstream.post(self.route, **self.request(phrase, speed))
        pieces = await asyncio.to_thread(self.samples, file)
        seconds = sum(map(len, pieces)) / self.rate
        for piece in pieces:
            await resumed(control, self.scheduler)
            yield Sound(piece, seconds)


def _wav(samples: Floats) -> bytes:
    padding = max(0, HEARING_RATE // 5 - len(samples))  # OpenAI refuses under a tenth of a second
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, HEARING_RATE, 0, "NONE", ""))
        writer.writeframes(to_bytes(np.pad(samples, (0, padding))))
    return file.getvalue()


def _beginning_with(opening: str, text: str) -> str:
    """Puts the words already reported in place of those of `text` that are most like them."""
    words, count = text.split(), len(opening.split())

    def likeness(cut: int) -> float:
        said, heard = (re.sub(r"\W", "", each.lower()) for each in (opening, "".join(words[:cut])))
        return difflib.SequenceMatcher(None, said, heard, autojunk=False).ratio()

    cut = max(range(max(0, count - 3), count + 4), key=likeness) if opening else 0
    return " ".join([*opening.split(), *words[cut:]])
