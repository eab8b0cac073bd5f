"""Runs other people's servers, on loopback, for as long as a study needs them."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx

from antiphon_protocol.errors import CommandError
from antiphon_studies import plain
from tools.gguf_files import converted

PYTHON, SCRIPTS = Path(".cache/peer/bin/python"), Path("bench/peer")
_START_SECONDS = 600


@contextlib.contextmanager
def serving(*command: object, probe: str = "/") -> Iterator[str]:
    """Runs a command, with a port as its last argument, and yields its URL once that answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words, url = [*map(str, command), str(port)], f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(words, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _answers(url + probe):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise CommandError(f"{words[0]} did not start:\n{log.read()[-3_000:]}")
                time.sleep(0.5)
            yield url
        finally:
            process.kill()


def llama_server(
    model: str, *flags: object, sees: bool = False
) -> contextlib.AbstractContextManager[str]:
    """Serves the model with llama.cpp in Q8_0, which has as many bits as Antiphon's weights."""
    if not shutil.which("llama-server"):
        raise CommandError("Build llama.cpp for this processor, and put llama-server on the PATH.")
    text, tower = converted(model)
    command = ["llama-server", "--model", text, "--offline", "--temp", 0]
    command += ["--mmproj", tower] if sees and tower else []
    return serving(*command, "--threads", os.cpu_count(), *flags, "--port", probe="/health")


def piper_server(voice: str) -> contextlib.AbstractContextManager[str]:
    return serving(PYTHON, SCRIPTS / "talker.py", plain.voice_file(voice))


def whisper_server(model: str) -> contextlib.AbstractContextManager[str]:
    return serving(PYTHON, SCRIPTS / "transcriber.py", faster_whisper(model))


def faster_whisper(model: str) -> Path:
    """Returns a folder with the model in faster-whisper's format."""
    if not (folder := PYTHON.parents[1] / Path(model).name).exists():
        converter, partial = PYTHON.with_name("ct2-transformers-converter"), f"{folder}.part"
        how = ["--force", "--copy_files", "tokenizer.json", "preprocessor_config.json"]
        subprocess.run([converter, "--model", model, "--output_dir", partial, *how], check=True)
        shutil.move(partial, folder)
    return folder


def _answers(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False).status_code < 500
    except httpx.TransportError:
        return False
