"""Serves Piper as OpenAI's speech API, at the peer's 16 kHz: `talker.py VOICE PORT`."""

import sys
from collections.abc import Iterator

import piper_tts
import soxr
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

app, voice = FastAPI(), piper_tts.PiperVoice.load(sys.argv[1])


def sentences(text: str) -> Iterator[bytes]:
    for chunk in voice.synthesize(text):
        yield soxr.resample(chunk.audio_int16_array, chunk.sample_rate, 16_000).tobytes()


@app.post("/v1/audio/speech")
def speech(body: dict[str, object]) -> StreamingResponse:
    return StreamingResponse(sentences(str(body["input"])), media_type="audio/pcm")


uvicorn.run(app, port=int(sys.argv[2]), log_level="warning")
