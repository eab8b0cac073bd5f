"""A real server that chooses and batches as on a GPU, with tiny random models."""

import json
import subprocess
import sys

import pytest

from antiphon_bench import speech
from tests.support.as_on_a_gpu import AS_ON_A_GPU, with_cards
from tests.support.servers import antiphon, calling, running
from tools import random_models
from tools.prove_gpu.models import serve_flags

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    models = serve_flags(tmp_path_factory.mktemp("random"), "cpu")
    return ["serve", "--port=0", "--turn-model=none", "--turn-text-model=none", *models]


def said_at_start(server):
    lines = []
    while "is ready at" not in (line := server.process.stdout.readline()):
        assert line, server.errors()
        lines.append(line)
    return "".join(lines)


@pytest.mark.parametrize(("fault", "words"), [("start", "initialization"), ("die", "warm-up")])
async def test_torch_takes_over_from_a_vllm_that_fails_and_says_so(flags, fault, words):
    with running(*flags, env=AS_ON_A_GPU | {"STAND_IN_FAULT": fault}) as server:
        assert "torch back end" in said_at_start(server).rpartition("The model")[2]
        assert "torch in place of vLLM" in server.errors() and words in server.errors()
        async with calling(server) as call:
            assert await call.ask("Hello.")


def test_a_vllm_that_was_asked_for_is_not_replaced(flags):
    result = antiphon(*flags, "--backend=vllm", env=AS_ON_A_GPU | {"STAND_IN_FAULT": "start"})
    assert result.returncode == 2 and "initialization failed" in result.stderr


@pytest.mark.parametrize("backend", ["torch", "vllm"])
async def test_calls_share_instructions_and_a_turn_is_read_while_it_is_spoken(
    flags, tmp_path, backend
):
    env = AS_ON_A_GPU | {"PATH": with_cards(tmp_path, "NVIDIA L4, 23034, 23000, 535.1, 8.9")}
    by_bytes = f"--model={random_models.qwen3_vl(tmp_path / 'model')}"  # so a turn is many blocks
    with running(
        *flags, by_bytes, f"--backend={backend}", env=env | {"CUDA_VISIBLE_DEVICES": ""}
    ) as server:
        said = said_at_start(server)
        assert "The preset is small, on the CPU" in said and "NVIDIA L4" in server.errors()
        if backend == "vllm":  # the stand-in's cache
            assert "40,960 tokens" in said
            assert sum(server.metric("antiphon_engine_room").values()) == 8

        async def tokens_read(call):
            usage = (await call.response())["usage"]
            return usage["input_tokens"] - usage["input_token_details"]["cached_tokens"]

        for is_first in (True, False):
            async with calling(server) as call:
                aside = {"instructions": "Be kind. " * 30, "max_output_tokens": 4}
                await call.send("response.create", response=aside)
                assert (await tokens_read(call) > 200) == is_first

        async with calling(server) as call:
            await call.update(max_output_tokens=4)
            question = max(speech.recordings([str(speech.QUESTIONS)]), key=lambda q: len(q.pcm))
            await call.stream(question.pcm + bytes(48_000), pace=0.1)
            await call.until("input_audio_buffer.committed")
            assert 0 < await tokens_read(call) < 48  # of the turn and its marks, which are 73


def test_the_proof_can_be_rehearsed(tmp_path):
    command = [sys.executable, "-m", "tools.prove_gpu", "--rehearse", f"--out={tmp_path}/report"]
    assert not subprocess.run(command, timeout=600).returncode
    results = json.loads((tmp_path / "report").read_text())["results"]
    assert {each["stage"] for each in results if each["status"] != "passed"} == {"serve-vllm"}
