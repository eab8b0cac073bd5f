"""`antiphon doctor`, as a user runs it."""

import os
import socket

import pytest

from tests.support.as_on_a_gpu import with_cards
from tests.support.checkpoints import checkpoint
from tests.support.servers import antiphon


def parts(result):
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout.split("\n\n")


def test_it_explains_a_card_that_would_not_be_used_and_lists_what_is_on_disk(tmp_path):
    path = with_cards(tmp_path, "NVIDIA GeForce RTX 4090, 24564, 24000, 550.54.14, 8.9")
    env = os.environ | {"PATH": path, "HF_HOME": f"{tmp_path}/hub", "CUDA_VISIBLE_DEVICES": ""}
    model = checkpoint(tmp_path / "model", "qwen3")
    result = antiphon("doctor", "--port=0", f"--model={model}", env=env)
    machine, choices, changes = parts(result)
    assert result.returncode == 0 and "RTX 4090, 24.0 GiB" in machine and "550.54.14" in machine
    assert "small, on the CPU" in choices and f"{model}: torch, on cpu; on disk" in choices
    assert "whisper-base: int8, on cpu; not downloaded" in choices
    assert "card would not be used" in changes and "antiphon download" in changes
    assert not [file for file in (tmp_path / "hub").rglob("*.*") if file.stat().st_size > 999]


@pytest.mark.slow
def test_it_fails_for_what_would_stop_a_start(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = antiphon("doctor", f"--port={port}", f"--model={tmp_path}/none", "--lora=any")
    changes = parts(result)[-1]
    assert result.returncode == 1 and f"has port {port}" in changes
    assert "none' cannot load" in changes and "needs: pip install '.[vllm]'" in changes
