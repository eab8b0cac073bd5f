"""Serves faster-whisper in int8 as OpenAI's transcription API: `transcriber.py MODEL PORT`."""

import os
import sys

import uvicorn
from fastapi import FastAPI, UploadFile
from faster_whisper import WhisperModel

app = FastAPI()
model = WhisperModel(sys.argv[1], "cpu", compute_type="int8", cpu_threads=os.cpu_count())


@app.post("/v1/audio/transcriptions")
def transcribe(file: UploadFile) -> dict[str, str]:
    # It is greedy and skips silence, as Antiphon does.
    how = {"beam_size": 1, "temperature": 0, "without_timestamps": True, "vad_filter": True}
    segments, _ = model.transcribe(file.file, language="en", **how)
    return {"text": "".join(segment.text for segment in segments)}


uvicorn.run(app, port=int(sys.argv[2]), log_level="warning")
