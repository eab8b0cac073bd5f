"""Presets, downloads and the GPU's decoder, through real processes. No outside hub is needed."""

import asyncio
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import transformers

from antiphon_protocol.process.options import TURN_MODEL, TURN_TEXT_MODEL
from antiphon_protocol.process.presets import PRESETS
from tests.processes.test_start_and_stop import assert_one_sentence
from tests.support import checkpoints, pipelines
from tests.support.gpus import DEVICES
from tests.support.hub import hub, no_hub
from tests.support.media import b64, encoded, noise, photograph
from tests.support.servers import antiphon, calling, running, words_of
from tools import random_models
from tools.random_models import tone_voices

pytestmark = pytest.mark.slow
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
VOLUMES = {"af_heart": 0.5, "am_michael": 0.25}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """What the GPU presets name, in the architectures that those have."""
    new = tmp_path_factory.mktemp
    small = Path(random_models.qwen3_vl(new("dense")))
    (small / "pytorch_model.bin").write_text("another format of the same weights")
    large = random_models.qwen3_vl(new("experts"), experts=True)
    model = transformers.AutoModelForImageTextToText.from_pretrained(large)
    model.save_pretrained(sharded := new("sharded"), max_shard_size="200KB")
    shutil.copytree(large, sharded, ignore=lambda *_: ["model.safetensors"], dirs_exist_ok=True)
    return {
        PRESETS["24gb"].model: small,
        PRESETS["80gb"].model: sharded,
        PRESETS["24gb"].asr: random_models.whisper(new("whisper")),
        KOKORO: tone_voices(new("voices"), VOLUMES),
        TURN_TEXT_MODEL: checkpoints.checkpoint(new("text"), "llama"),
        "pipecat-ai/smart-turn-v3": turn_model(new("turns")),
    }


def turn_model(folder):
    graph = """<ir_version: 10, opset_import: ["": 18]>
        ends (float[1, 80, 800] input_features) => (float[1, 1, 1] chance) {
            mean = ReduceMean(input_features)
            chance = Sigmoid(mean)
        }"""
    onnx.save(onnx.parser.parse_model(graph), folder / f"{TURN_MODEL}.onnx")
    return folder


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("preset", ["24gb", "80gb"])
async def test_a_downloaded_preset_hears_sees_and_speaks_with_no_network(
    folders, tmp_path, preset, device
):
    flags = [f"--preset={preset}", f"--device={device}"]
    with hub(folders, tmp_path) as env:
        result = antiphon("download", *flags, env=env)
    assert (result.returncode, result.stderr) == (0, "") and PRESETS[preset].model in result.stdout
    assert not list(tmp_path.rglob("pytorch_model.bin"))

    async def turn(server):
        async with calling(server) as call:
            heard = {"turn_detection": None, "transcription": {"model": "any"}}
            await call.update(max_output_tokens=12, audio={"input": heard})
            await call.send("input_video_buffer.append", image=b64(encoded(photograph("coffee"))))
            await call.stream(noise(1, 0.1))
            await call.send("input_audio_buffer.commit")
            await call.until("conversation.item.input_audio_transcription.completed")
            await call.send("response.create")
            return await call.response()

    with no_hub(tmp_path) as env, running("serve", "--port=0", *flags, env=env) as server:
        assert (
            server.wait_ready().get("/v1/models").json()["data"][0]["id"] == PRESETS[preset].model
        )
        for response in await asyncio.gather(turn(server), turn(server)):
            assert response["status"] != "failed" and response["usage"]["output_tokens"]
            assert response["usage"]["input_token_details"]["image_tokens"]
        for voice, volume in VOLUMES.items():
            body = {"model": "any", "input": "Hello.", "voice": voice, "response_format": "pcm"}
            samples = np.frombuffer(server.post("/v1/audio/speech", body).content, "<i2")
            assert samples.max() / 2**15 == pytest.approx(volume, abs=0.02)
        assert server.errors().count("\n") == 1 and "hub does not answer" in server.errors()


def test_a_downloaded_pipeline_and_its_adapter_draw_with_no_network(stable_diffusion, tmp_path):
    adapter = pipelines.lora(stable_diffusion, tmp_path / "adapter")
    flags = ["--model=our/pipeline", "--diffusion-lora=style=our/adapter"]
    with hub({"our/pipeline": stable_diffusion, "our/adapter": adapter}, tmp_path) as env:
        result = antiphon("download", *flags, env=env)
    assert result.returncode == 0 and result.stdout.count("\n") == 2, result.stderr
    with no_hub(tmp_path) as env, running("serve", "--port=0", *flags, env=env) as server:
        body = {"prompt": "red", "size": "64x64", "lora": {"name": "style"}}
        assert server.wait_ready().post("/v1/images/generations", body).json()["data"]


def test_what_cannot_be_downloaded_is_one_sentence(folders, tmp_path):
    with hub(folders, tmp_path) as env:
        result = antiphon("download", "--preset=24gb", "--voice=af_nobody", env=env)
        assert_one_sentence(result, "the voice 'af_nobody'", "hub has no")
        result = antiphon("download", "--preset=24gb", "--model=no/such", env=env)
        assert_one_sentence(result, "the model 'no/such'", "hub has no")
    with no_hub(tmp_path) as env:
        result = antiphon("serve", "--port=0", "--preset=80gb", env=env)
    assert result.returncode == 2 and "has not been downloaded" in result.stderr, result.stderr


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("path", [[], ["--plain"]], ids=["paged", "plain"])
async def test_running_out_of_memory_fails_one_response(folders, tmp_path, device, path):
    flags = [
        f"--model={checkpoints.too_hungry(tmp_path)}",
        f"--asr={folders[PRESETS['24gb'].asr]}",
        f"--voice={folders[KOKORO]}/voices/af_heart.bin",
        f"--device={device}",
        "--trust-remote-code",
    ]
    with no_hub(tmp_path) as env, running("serve", "--port=0", *flags, *path, env=env) as server:
        engine = server.wait_ready().engine
        async with calling(server) as hungry, calling(server) as other:
            alone = await other.ask("Hello.", conversation="none")
            await hungry.write("Hello.")
            await hungry.send("response.create", response={"instructions": "Be long. " * 150})
            await other.send(
                "response.create", response={"output_modalities": ["text"], "max_output_tokens": 40}
            )
            assert (
                "ran out of memory"
                in (await hungry.response())["status_details"]["error"]["message"]
            )
            assert words_of(await other.response()) == alone
            assert await hungry.ask("Again.")
        server.wait_idle()
        assert server.engine == engine and "Traceback" not in server.errors()
