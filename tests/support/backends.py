"""`antiphon serve` on each back end that generates outside torch, with a given model."""

import contextlib
import importlib.util
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch

from tests.support.ollama import ollama
from tests.support.servers import running

STAND_IN = str(Path(__file__).with_name("vllm_stand_in"))
WINDOW = 4_096
_SPEECH = ["--asr=openai/whisper-base", "--voice=en_US-ljspeech-medium"]


@contextlib.contextmanager
def llama_server(model, *flags):
    """It may still be loading. Gives its URL and its log."""
    if not shutil.which("llama-server"):
        pytest.skip("needs llama-server on the PATH: conda-forge's llama.cpp package has it")
    from tools.gguf_files import converted

    text, tower = converted(model)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["llama-server", "--model", text, "--port", port, "--ctx-size", WINDOW, "--temp", 0]
    command += ["--offline", *flags, *(["--mmproj", tower] if tower else [])]
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(list(map(str, command)), stdout=log, stderr=log) as process,
    ):
        try:
            yield f"http://127.0.0.1:{port}", log
        finally:
            process.kill()


@contextlib.contextmanager
def _llama_cpp(model):
    with llama_server(model, "--api-key", "sesame") as (url, _):
        flags = [f"--remote-url={url}", "--remote-key=sesame", "--remote-timeout=300", *_SPEECH]
        with running("serve", "--port=0", "--backend=remote", *flags) as server:
            yield server


@contextlib.contextmanager
def _ollama(model):
    with ollama() as upstream:
        upstream.create("tested", model)
        flags = [f"--remote-url={upstream.url}", "--remote-timeout=300", *_SPEECH]
        with running("serve", "--port=0", *flags) as server:
            yield server


@contextlib.contextmanager
def _antiphon(model):
    """It listens and talks for the first one, too."""
    with running("serve", "--port=0", f"--model={model}", *_SPEECH) as second:
        second.wait_ready()
        flags = [f"--{part}-url={second.http}/v1" for part in ("remote", "asr", "tts")]
        with running("serve", "--port=0", "--remote-timeout=300", *flags) as server:
            yield server
        second.wait_idle()


def _on_vllm(model, *flags, **how):
    flags = [f"--model={model}", f'--vllm-args={{"max_model_len": {WINDOW}}}', *flags, *_SPEECH]
    return running("serve", "--port=0", "--backend=vllm", *flags, **how)


def stand_in(model, *flags):
    path = os.pathsep.join(filter(None, [STAND_IN, os.environ.get("PYTHONPATH")]))
    return _on_vllm(model, "--device=cpu", *flags, env=os.environ | {"PYTHONPATH": path})


def _vllm(model):
    if not (torch.cuda.is_available() and importlib.util.find_spec("vllm")):
        pytest.skip("needs CUDA, and Antiphon's vllm extra")
    return _on_vllm(model)


BACKENDS = [
    pytest.param(_llama_cpp, id="llama.cpp", marks=pytest.mark.slow),
    pytest.param(_ollama, id="ollama", marks=pytest.mark.slow),
    pytest.param(_antiphon, id="antiphon", marks=pytest.mark.slow),
    pytest.param(stand_in, id="vllm-stand-in", marks=pytest.mark.slow),
    pytest.param(_vllm, id="vllm", marks=[pytest.mark.slow, pytest.mark.gpu]),
]
