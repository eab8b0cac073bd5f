"""What an operator relies on: link keys, a full pool, draining, metrics, logs and TLS."""

import asyncio
import contextlib
import json
import ssl

import pytest
import websockets
import zmq

from antiphon_gateway.server import lan
from antiphon_protocol import link, wire
from antiphon_protocol.process.keys import keys_for
from tests.support.media import b64, encoded, photograph, silence
from tests.support.parrot import PARROT, tone
from tests.support.servers import antiphon, assert_one_sentence, calling, running, words_of
from tests.support.waiting import until


def test_a_peer_without_the_admitted_key_gets_nothing(tcp_engine, link_keys):
    ours = keys_for(tcp_engine, f"{link_keys}/gateway.keys", "gateway")
    with zmq.Context() as context, contextlib.ExitStack() as stack:
        peers = []
        # The second knows the engine's public key, which is all that CURVE alone would ask.
        for secret in (None, zmq.curve_keypair()[1], ours.secret.encode()):
            peers.append(peer := stack.enter_context(context.socket(zmq.DEALER)))
            peer.linger = 0
            if secret:
                peer.curve_secretkey, peer.curve_publickey = secret, zmq.curve_public(secret)
                peer.curve_serverkey = ours.peer.encode()
            peer.connect(tcp_engine)
            with contextlib.suppress(zmq.Again):  # it has been turned away already
                peer.send(wire.pack([link.Ping("peer")]), zmq.DONTWAIT)
        assert peers[2].poll(30_000)
        assert not peers[0].poll(300) and not peers[1].poll(300)


def test_key_files_are_private_never_replaced_and_not_confused(link_keys):
    assert (link_keys / "engine.keys").stat().st_mode & 0o077 == 0
    assert_one_sentence(antiphon("keys", link_keys), "exists")
    flags = ["--port=0", "--engine=tcp://127.0.0.1:1", f"--link-keys={link_keys}/engine.keys"]
    assert_one_sentence(antiphon("gateway", *flags), "gateway.keys")


async def test_gateways_share_an_engine_and_a_full_pool_says_when_to_try_again(gateway):
    async with contextlib.AsyncExitStack() as stack:
        first, second = (stack.enter_context(gateway()) for _ in range(2))
        # The engine counts the calls of an earlier test's gateway until that has long been silent.
        await until(lambda: set(first.metric("antiphon_engine_room").values()) == {4})
        for server in (first, first, first, second):
            call = await stack.enter_async_context(calling(server.wait_ready()))
            assert "Hello" in await call.ask("Hello")
        await until(lambda: set(second.metric("antiphon_engine_room").values()) == {0})
        with pytest.raises(websockets.InvalidStatus) as refusal:
            await stack.enter_async_context(calling(second))
        response = refusal.value.response
        assert (response.status_code, response.headers["Retry-After"]) == (503, "5")
        assert second.metric("antiphon_call_attempts_total") == {"admitted": 1, "refused": 1}


@pytest.mark.parametrize("hangs_up", [True, pytest.param(False, marks=pytest.mark.slow)])
async def test_a_draining_gateway_is_not_ready_and_keeps_its_calls(gateway, hangs_up):
    with gateway(f"--drain-timeout={600 if hangs_up else 5}") as server:
        async with calling(server.wait_ready()) as call:
            server.process.terminate()
            server.wait_for(lambda ready: ready.status_code == 503)
            assert server.get("/v1/realtime").json()["error"]["code"] == "server_full"
            assert "Still here" in await call.ask("Still here")
            if not hangs_up:
                await call.socket.wait_closed()
                assert call.socket.close_code == 1012
        assert await asyncio.to_thread(server.process.wait, 30) == 0


async def test_metrics_and_json_logs_tell_of_a_call_and_not_of_its_words():
    flags = ["--port=0", "--log-format=json", "--log-level=info"]
    with running("serve", *flags, env=PARROT) as server:
        async with calling(server.wait_ready()) as call:
            session = await call.update(watch={"query": "Tell me when you see red."})
            for _ in range(2):
                await call.send(
                    "input_video_buffer.append", image=b64(encoded(photograph("coins")))
                )
                await call.until("watch.decision")
            await call.stream(tone(1) + silence(0.7))
            assert "tone" in words_of(await call.response())
            assert server.metric("antiphon_calls") == {"": 1}
        waits = server.metric("antiphon_wait_seconds_count")
        assert waits == dict.fromkeys(
            ["quiet", "transcribe", "prefill", "phrase", "talk", "held"], 1
        )
        assert server.metric("antiphon_responses_total")["completed"] == 1
        assert server.metric("antiphon_dropped_frames_total")["unchanged"] == 1
        lines = [json.loads(line) for line in server.errors().splitlines()]
        assert any(
            line["session"] == session["id"] and "completed" in line["message"] for line in lines
        )
        assert "tone" not in server.errors() + server.get("/metrics").text


async def test_tls(gateway, tmp_path):
    with lan.certificate("127.0.0.1") as file, gateway(f"--ssl-certfile={file}") as server:
        assert server.url.startswith("wss://")
        async with calling(server, ssl=ssl.create_default_context(cafile=file)) as call:
            assert "Sealed" in await call.ask("Sealed")
    (broken := tmp_path / "broken.pem").write_text("not a certificate")
    flags = ["--port=0", f"--engine=ipc://{tmp_path}/e", f"--ssl-certfile={broken}"]
    assert_one_sentence(antiphon("gateway", *flags), "PEM", "broken.pem")
