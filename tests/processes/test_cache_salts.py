"""The salt with which each kind of session is opened, as it crosses a real link."""

import contextlib
import re
import tempfile
import threading

import pytest
import zmq

from antiphon_gateway.web.client_secrets import SecretStore
from antiphon_protocol import link, wire
from tests.support.media import image_url
from tests.support.parrot import PARROT
from tests.support.servers import calling_once, running
from tests.support.upstream import upstream
from tests.support.waiting import until

KEYS = ["first", "second"]
SOCKETS = ["/v1/realtime", "/v1/duplex?model=m", "/v1/mage-vl/duplex", "/v1/realtime/video"]
FRAME = [{"role": "user", "content": [image_url("red")]}]


@contextlib.contextmanager
def tapped(near, far):
    """Passes a link's frames on, and gives the list of the salts in them."""
    salts, stop = [], threading.Event()

    def relay():
        context = zmq.Context.instance()
        with context.socket(zmq.ROUTER) as gateway, context.socket(zmq.DEALER) as engine:
            gateway.linger = engine.linger = 0
            gateway.bind(near), engine.connect(far)
            while not stop.is_set():
                ready = zmq.select([gateway, engine], [], [], 0.05)[0]
                if gateway in ready:
                    peer, frame = gateway.recv_multipart()
                    commands = wire.unpack_commands(frame)
                    salts.extend(c.cache_salt for c in commands if isinstance(c, link.Open))
                    engine.send(frame)
                if engine in ready:
                    gateway.send_multipart([peer, engine.recv()])

    (thread := threading.Thread(target=relay)).start()
    try:
        yield salts
    finally:
        stop.set(), thread.join()


@pytest.fixture(scope="module")
def server():
    with tempfile.TemporaryDirectory() as folder, upstream() as delegate:
        near, far = f"ipc://{folder}/near", f"ipc://{folder}/far"
        flags = [f"--engine={near}", f"--delegation-backend-url={delegate.url}", "--api-key", *KEYS]
        with (
            running("gateway", "--port=0", *flags) as server,
            running("engine", f"--bind={far}", "--engine-sessions=16", env=PARROT),
            tapped(near, far) as server.salts,
        ):
            server.delegate = delegate
            yield server.wait_ready()


def bearing(key):
    return {"Authorization": f"Bearer {key}"}


async def salt_of_socket(server, key, path="/v1/realtime"):
    server.salts.clear()
    async with calling_once(server, path=path, additional_headers=bearing(key)) as call:
        await until(lambda: server.salts)
        if "mage" in path:
            await call.send("close")
    return server.salts[0]


async def test_every_session_of_a_key_has_the_salt_that_any_gateway_would_give_it(server):
    for key in KEYS:
        salts = {await salt_of_socket(server, key, path) for path in SOCKETS}
        for path, body in [
            ("chat/completions", {"messages": [{"role": "user", "content": "Hello."}]}),
            ("chat/completions", {"messages": FRAME, "session_id": "ticks"}),
            ("audio/speech", {"input": "Hello.", "response_format": "pcm"}),
        ]:
            server.salts.clear()
            assert server.post(f"/v1/{path}", body, headers=bearing(key)).is_success
            assert server.salts
            salts.update(server.salts)
        (salt,) = salts
        assert re.fullmatch("[0-9a-f]{32}", salt)
        assert SecretStore(["another", key]).cache_salts[1] == salt


async def test_keys_and_the_sessions_of_a_secret_all_have_different_salts(server):
    minted = server.post("/v1/realtime/client_secrets", {}, headers=bearing("first"))
    secret = minted.json()["value"]
    salts = {await salt_of_socket(server, key) for key in [*KEYS, secret, secret]}
    assert len(salts) == 4 and all(salts)


async def test_a_delegated_prompt_begins_with_its_callers_salt(server):
    for key in KEYS:
        server.salts.clear()
        async with calling_once(server, additional_headers=bearing(key)) as call:
            await call.update(watch={})
            await call.ask("Why is the sky blue?")
            await until(lambda: server.delegate.requests)
        _, _, body = server.delegate.requests.pop()
        assert body["messages"][0]["content"].startswith(f"[Client {server.salts[0]}]")
