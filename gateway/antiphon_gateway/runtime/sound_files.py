"""Writes 16-bit mono PCM as the file that a client asked for. The engine does any compressing."""

import struct
from typing import Literal

from antiphon_gateway.runtime.engine_jobs import EngineJobs
from antiphon_protocol import limits, link
from antiphon_protocol.audio import AudioFormat, Encoding

SoundFormat = Literal["wav", "pcm", "mp3", "opus", "aac", "flac"]

MEDIA_TYPES = {
    "wav": "audio/wav",
    "pcm": "audio/pcm",
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
}
_WAV_TAGS = {"audio/pcm": 1, "audio/pcm_f32le": 3, "audio/pcma": 6, "audio/pcmu": 7}
_UNKNOWN_SIZE = 0xFFFFFFFF
_SILENCE_SECONDS = 0.25


class SoundFile:
    """A sound file is made piece by piece. If given all at once, its header has its length."""

    def __init__(self, format: SoundFormat, rate: int, jobs: EngineJobs) -> None:
        self._format, self._rate, self._jobs = format, rate, jobs
        self._job, self._begun = jobs.new_job(), False
        self._files = jobs.files(self._job)

    async def add(self, pcm: bytes, *, last: bool) -> bytes:
        is_first, self._begun = not self._begun, True
        whole, format = is_first and last, self._format
        if whole and not pcm:  # players refuse a file that has no samples
            pcm = bytes(2 * round(_SILENCE_SECONDS * self._rate))
        if format == "wav" and is_first:
            return wav_header(self._rate, len(pcm) if whole else None) + pcm
        if format == "wav" or format == "pcm":
            return pcm
        data, step = b"", limits.MIB
        for at in range(0, len(pcm) or 1, step):
            ends, piece = last and at + step >= len(pcm), pcm[at : at + step]
            self._jobs.send(
                link.Compress(self._jobs.id, self._job, format, self._rate, ends, whole, data=piece)
            )
            data += (await anext(self._files))[0]
        return data


def wav_header(rate: int, size: int | None, encoding: Encoding = "audio/pcm") -> bytes:
    """Returns a WAV header, whose length may be left open, unlike the standard library's."""
    outer, inner = (_UNKNOWN_SIZE, _UNKNOWN_SIZE) if size is None else (size + 36, size)
    width = AudioFormat(encoding).width
    form = (b"fmt ", 16, _WAV_TAGS[encoding], 1, rate, width * rate, width, 8 * width)
    return struct.pack("<4sI4s4sIHHIIHH4sI", b"RIFF", outer, b"WAVE", *form, b"data", inner)
