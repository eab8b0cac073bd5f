"""Shapes a chat reply's sound, as OpenAI does or as vLLM-Omni does."""

import secrets
import time

from antiphon_gateway.api.chat.bodies import AudioOptions, ChatBody
from antiphon_gateway.parsing import Json
from antiphon_gateway.runtime.engine_jobs import EngineJobs
from antiphon_gateway.runtime.sound_files import SoundFile, SoundFormat
from antiphon_protocol import limits

_RATE = 24_000
_KEPT_SECONDS = 24 * 3_600
_DELTA_MULTIPLE = 6  # bytes: whole samples, and base64 with no padding


def wants_sound(body: ChatBody) -> bool:
    """Returns whether the reply is spoken.

    With no `modalities`, OpenAI's clients expect text alone, and vLLM-Omni's sound too.
    """
    if body.modalities is not None:
        return "audio" in body.modalities
    return any((body.audio, body.voice, body.speaker, body.sampling_params_list))


class Transcripts:
    """This keeps spoken replies' words, since OpenAI's clients send one back as its id alone."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._size = 0

    def get(self, audio_id: str) -> str | None:
        return self._texts.get(audio_id)

    def add(self, audio_id: str, text: str) -> None:
        self._texts[audio_id] = text
        self._size += len(audio_id) + len(text)
        while self._size > limits.REMEMBERED_SPEECH_CHARS:
            oldest = next(iter(self._texts))
            self._size -= len(oldest) + len(self._texts.pop(oldest))


class ChatAudio:
    """This shapes one reply's sound. The `openai` SDK joins the deltas, so the id is sent once."""

    def __init__(self, body: ChatBody, jobs: EngineJobs, transcripts: Transcripts) -> None:
        options = body.audio or AudioOptions()
        self._id, self._jobs, self._transcripts = f"audio-{secrets.token_hex(8)}", jobs, transcripts
        self._as_openai, self._format_name = options.voice is not None, options.format
        self._format: SoundFormat = "pcm" if options.format == "pcm16" else options.format
        self._file, self._text = SoundFile(self._format, _RATE, jobs), ""
        self._unsent, self._unsaid = b"", {"id": self._id}

    def metadata(self, pcm: bytes) -> Json:
        shape = {"sample_rate_hz": _RATE, "frame_count": len(pcm) // 2, "channels": 1}
        return {"format": self._format_name, **shape}

    async def whole(self, text: str, pcm: bytes) -> Json:
        data = await self._file.add(pcm, last=True)
        return {"id": self._id, **self._remembered(text), "data": data, "transcript": text}

    def words(self, text: str) -> Json:
        self._text += text
        return self._delta(transcript=text) if self._as_openai else {"content": text}

    async def sound(self, pcm: bytes) -> Json:
        if self._as_openai:
            data = self._unsent + await self._file.add(pcm, last=False)
            whole = len(data) - len(data) % _DELTA_MULTIPLE
            self._unsent = data[whole:]
            return self._delta(data=data[:whole])
        return {"content": await SoundFile(self._format, _RATE, self._jobs).add(pcm, last=True)}

    async def end(self) -> list[Json]:
        if not (self._as_openai and self._text):
            return []
        rest = self._unsent + await self._file.add(b"", last=True)
        return [
            *([self._delta(data=rest)] if rest else []),
            {"audio": self._remembered(self._text)},
        ]

    def _delta(self, **fields: object) -> Json:
        opening, self._unsaid = self._unsaid, {}
        return {"audio": opening | fields}

    def _remembered(self, text: str) -> Json:
        self._transcripts.add(self._id, text)
        return {"expires_at": int(time.time()) + _KEPT_SECONDS}
