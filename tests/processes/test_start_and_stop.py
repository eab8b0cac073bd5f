"""Starting, stopping and losing processes, with the smallest real models."""

import asyncio
import os
import signal
import socket
import time

import httpx
import psutil
import pytest
import websockets

from tests.support.media import b64, encoded, photograph, silence, speech
from tests.support.servers import (
    SMALL_MODELS,
    antiphon,
    assert_one_sentence,
    calling,
    running,
    words_of,
)


def test_a_port_in_use_is_one_sentence():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_one_sentence(antiphon("serve", "--port", port), str(port), "in use", "--port")


@pytest.mark.parametrize(
    ("flag", "name"),
    [("--model", "./no/such/folder"), pytest.param("--voice", "none.onnx", marks=pytest.mark.slow)],
)
@pytest.mark.slow
def test_a_model_that_cannot_be_loaded_is_one_sentence(flag, name):
    assert_one_sentence(
        antiphon("serve", "--port=0", *SMALL_MODELS, flag, name), "Cannot load", name
    )


def test_unsafe_settings_are_refused():
    assert_one_sentence(antiphon("serve", "--host=0.0.0.0", "--port=0"), "--api-key")
    assert_one_sentence(
        antiphon("gateway", "--port=0", "--engine=tcp://127.0.0.1:1"), "--link-keys"
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_a_server_stopped_while_loading(number):
    with running("serve", "--port=0", *SMALL_MODELS, start_new_session=True) as server:
        assert server.get("/health", timeout=30).status_code == 200
        assert server.get("/ready").status_code == 503
        engine = server.engine
        os.killpg(server.process.pid, number)
        server.process.wait(30)
        psutil.wait_procs([engine], timeout=5)
        assert not engine.is_running() or engine.status() == psutil.STATUS_ZOMBIE
        assert server.errors() == ""


@pytest.mark.slow
async def test_a_call_is_held_through_warm_up_and_outlives_its_engine():
    with running("serve", "--port=0", *SMALL_MODELS, start_new_session=True) as server:
        async with calling(server) as call:
            await call.write("Tell me a long story about a fox called Rusty.")
            await call.send("response.create", response={"instructions": "Write a novel."})
            await call.until("response.output_audio.delta")
            assert server.get("/ready").status_code == 200

            server.engine.kill()
            response = await call.response()
            assert response["status_details"]["error"]["code"] == "engine_unavailable"
            assert server.get("/ready").status_code == 503
            assert "Rusty" in await call.ask("What is the fox called?")

            engine = server.engine
            os.killpg(server.process.pid, signal.SIGINT)
            assert await asyncio.to_thread(server.process.wait, 30) == 130
        assert not engine.is_running()
        assert "Traceback" not in server.errors()


@pytest.mark.slow
async def test_a_gateway_and_a_plain_engine_meet_over_tcp(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    gateway = ["gateway", "--port=0", f"--engine={address}", "--served-model-name=small"]
    antiphon("keys", tmp_path)
    engine = ["engine", f"--bind={address}", f"--link-keys={tmp_path}/engine.keys", "--plain"]
    with (
        running(*engine, *SMALL_MODELS),
        running(*gateway, f"--link-keys={tmp_path}/gateway.keys") as server,
    ):
        assert server.wait_ready().get("/v1/models").json()["data"][0]["id"] == "small"
        async with calling(server) as call:
            await call.update(max_output_tokens=12)
            await call.stream(speech("What is the capital of France?") + silence(0.7))
            assert "Paris" in words_of(await call.response())
            await call.send("input_video_buffer.append", image=b64(encoded(photograph("coffee"))))
            assert "text only" in (await call.until("error"))["error"]["message"]


async def refusal(server, **how):
    try:
        async with calling(server, **how):
            return None
    except websockets.InvalidStatus as error:
        return error.response.status_code


async def test_the_key_and_the_session_limit_guard_the_door(tmp_path):
    (config := tmp_path / "antiphon.toml").write_text('api_key = "sesame"\nmax-sessions = 1\n')
    with running(
        "gateway", "--port=0", f"--engine=ipc://{tmp_path}/e", "--config", config
    ) as server:
        assert server.get("/health", timeout=30).status_code == 200
        assert server.get("/v1/models").json()["error"]["code"] == "invalid_api_key"
        assert await refusal(server, additional_headers={"Authorization": "Bearer wrong"}) == 401
        async with calling(
            server, subprotocols=["realtime", "openai-insecure-api-key.sesame"]
        ) as call:
            assert call.socket.subprotocol == "realtime"
            assert (
                await refusal(server, additional_headers={"Authorization": "Bearer sesame"}) == 503
            )
        assert server.errors() == ""


@pytest.mark.slow
async def test_a_secret_opens_sessions_and_nothing_else_until_it_expires(tmp_path):
    with running(
        "gateway", "--port=0", f"--engine=ipc://{tmp_path}/e", "--api-key=sesame"
    ) as server:

        def ask(key):
            url, body = (
                f"{server.http}/v1/realtime/client_secrets",
                {"expires_after": {"seconds": 10}},
            )
            headers = {"Authorization": f"Bearer {key}"}
            return httpx.post(url, json=body, headers=headers, trust_env=False, timeout=30)

        secret = ask("sesame").json()
        headers = {"Authorization": f"Bearer {secret['value']}"}
        assert await refusal(server, additional_headers=headers) is None
        assert ask(secret["value"]).status_code == ask("wrong").status_code == 401
        assert server.get("/v1/models", headers=headers).status_code == 401
        await asyncio.sleep(secret["expires_at"] - time.time() + 0.1)
        assert await refusal(server, additional_headers=headers) == 401


async def test_a_keyless_server_refuses_foreign_pages_and_names(tmp_path):
    arguments = ["--port=0", f"--engine=ipc://{tmp_path}/e", "--allow-origin=http://localhost:5173"]
    with running("gateway", *arguments) as server:
        assert await refusal(server, origin="http://elsewhere.invalid") == 403
        assert await refusal(server, origin="http://localhost:5173") is None
        assert await refusal(server, origin=server.http) is None
        assert "serve its folder" in server.get("/v1/models", headers={"Origin": "null"}).text
        assert "admits no page" not in server.errors()
        assert server.get("/v1/models", headers={"Host": "elsewhere.invalid"}).status_code == 403


def test_an_origin_that_no_page_can_have_is_named_at_the_start(tmp_path):
    engine, origins = f"--engine=ipc://{tmp_path}/e", ["localhost:5173", "http://a/index.html"]
    with running("gateway", "--port=0", engine, "--allow-origin", *origins) as server:
        assert server.get("/health").is_success
        assert all(f"{origin} admits no page" in server.errors() for origin in origins)
