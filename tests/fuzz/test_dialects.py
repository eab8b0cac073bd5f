"""Good and mutated events, through real sockets to a real engine process."""

import asyncio
import json
import random

import httpx
import pytest
import websockets

from antiphon_protocol import frames
from tests.fuzz import examples
from tests.fuzz.mutation import Mutator
from tests.support.parrot import PARROT
from tests.support.servers import calling, running

EVENTS_IN_A_CALL = 50
GOODBYE = {"type": "session.close"}
SOCKETS = {  # each with the event that ends it, once all before it has been dealt with
    "ga": ({}, examples.GA, GOODBYE),
    "binary": ({"subprotocols": [frames.SUBPROTOCOL]}, examples.GA, GOODBYE),
    "beta": ({"subprotocols": ["realtime", "openai-beta.realtime-v1"]}, examples.BETA, GOODBYE),
    "duplex": ({"path": "/v1/duplex"}, examples.DUPLEX, GOODBYE),
    "mage": ({"path": "/v1/mage-vl/duplex"}, examples.MAGE, {"type": "close"}),
    "video": ({"path": "/v1/realtime/video"}, examples.VIDEO, {"type": "session.stop"}),
}
SIZES = [pytest.param(500, id="few"), pytest.param(18_000, id="many", marks=pytest.mark.slow)]


@pytest.fixture(scope="module")
def started():
    with running("serve", "--port=0", "--diffusion=painter", "--max-sessions=50", env=PARROT) as it:
        yield it.wait_ready()


@pytest.fixture
def server(started):
    known = len(started.errors())
    yield started
    assert not (logged := started.errors()[known:]), logged


def check_refusal(error):
    assert error["code"] not in (None, "server_error", "engine_error"), error
    assert len(error["message"].split()) >= 3 and len(error["message"]) < 1_000, error


async def one_call(server, name, rng, mutator):
    """Returns how many events it sent, and the types of those that it received."""
    how, good, last = SOCKETS[name]
    sent, kinds = 0, []
    async with calling(server, check=None, max_size=None, **how) as call, asyncio.timeout(60):
        socket, fenced = call.socket, asyncio.Event()

        async def read():
            try:
                async for data in socket:
                    if name != "video" or isinstance(data, str):
                        event = json.loads(frames.split(data)[0])
                        kinds.append(event["type"])
                        if event["type"] == "error":
                            check_refusal(error := event.get("error", event))
                            if error.get("event_id") == "fence":
                                fenced.set()
            finally:
                fenced.set()

        reader = asyncio.create_task(read())
        try:
            if name == "video":  # a bad start ends the call
                await socket.send(mutator.message(good[0], share=0.3))
            elif name == "duplex":  # and so does a bad resume, as the first event
                await call.send("session.update", session={})
            while sent < EVENTS_IN_A_CALL:
                data = mutator.message(rng.choice(good))
                if name == "binary" and rng.random() < 0.2:
                    data = len(data).to_bytes(4) + data + rng.randbytes(rng.randrange(9))
                await socket.send(data)
                sent += 1
                await asyncio.sleep(0.002 * (rng.random() < 0.2))  # for the engine to get a word in
            if last is GOODBYE:  # which would overtake events that are waiting
                await socket.send(json.dumps({"type": "no.such.event", "event_id": "fence"}))
                await fenced.wait()
            await socket.send(json.dumps(last))
        except websockets.ConnectionClosedOK:
            assert name == "video"
        await reader
    return sent, kinds


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("name", SOCKETS)
async def test_no_event_breaks_or_hangs_a_session(server, name, count):
    rng = random.Random(f"{name} {count}")
    mutator, kinds = Mutator(rng, SOCKETS[name][1]), set()
    while count > 0:
        sent, received = await one_call(server, name, rng, mutator)
        count, kinds = count - sent, kinds | set(received)
    assert "error" in kinds and kinds & {"response.done", "session.interaction.queued"}
    server.wait_idle()


@pytest.mark.parametrize("count", [200, pytest.param(6_000, marks=pytest.mark.slow)])
def test_no_request_breaks_or_hangs_the_server(server, count):
    rng, statuses = random.Random(count), set()
    mutator = Mutator(rng, [body for _, body in examples.POSTS])
    with httpx.Client(base_url=server.http, trust_env=False, timeout=60) as client:
        for path, body in rng.choices(examples.POSTS, k=count):
            response = client.post(path, content=(sent := mutator.message(body)))
            statuses.add(response.status_code)
            if response.status_code != 200:
                error = response.json()["error"]
                flat = {"message": error, "code": response.json().get("code")}
                assert response.status_code < 500 or "server_full" in response.text, sent
                check_refusal(flat if isinstance(error, str) else error)
    assert statuses >= {200, 400}
