"""The harness against a small server that is not Antiphon."""

import base64
import contextlib
import json
from http import HTTPStatus

import pytest
from websockets.asyncio.server import serve

from antiphon_bench.caller import Caller
from antiphon_bench.crowd import _run_users
from antiphon_bench.plan import Plan, Server
from antiphon_bench.records import Samples
from antiphon_bench.speech import Utterance
from antiphon_bench.wire import dial
from antiphon_client.internal.pacing import until_first
from tests.support.media import b64
from tests.support.parrot import tone

SCRIPT = [Utterance(tone(0.1), 0.0, "hello")]


@contextlib.asynccontextmanager
async def other_server(handler, **how):
    async with serve(handler, "127.0.0.1", 0, **how) as server:
        yield Server(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")


async def one_call(server, **more):
    plan = Plan(server=server, script=SCRIPT, settings={}, seconds=0.01, **more)
    return await _run_users(plan, range(1))


async def send(socket, kind, **fields):
    await socket.send(json.dumps({"type": kind, **fields}))


async def hear_a_turn(socket):
    await send(socket, "session.created")
    heard = False
    async for message in socket:
        loud = any(base64.b64decode(json.loads(message).get("audio", "")))
        if heard and not loud:
            return
        heard = heard or loud


async def respond(socket, id, *events, **response):
    await send(socket, "response.created", response={"id": id})
    for kind in events:
        await send(socket, kind, response_id=id, delta=b64(tone(0.1)))
    await send(socket, "response.done", response={"id": id, "status": "completed", **response})


async def test_a_tool_gets_its_fixed_output_and_the_wait_runs_to_the_answer():
    outputs = []

    async def handler(socket):
        await hear_a_turn(socket)
        call = {"type": "function_call", "name": "weather", "call_id": "c"}
        await respond(socket, "first", output=[call])
        while (event := json.loads(await socket.recv()))["type"] != "response.create":
            outputs.extend([event["item"]["output"]] if "item" in event else [])
        await respond(socket, "second", "some.new.event", "response.audio.delta")
        await socket.wait_closed()

    async with other_server(handler, max_queue=None) as server:
        samples = await one_call(server, tool_outputs={"weather": {"sky": "blue"}})
    assert outputs == ['{"sky":"blue"}'] and not samples.failures
    assert 0 < samples.turns[0].wait < 30


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ({}, "A reply had no sound."),
        ({"status": "failed", "status_details": {"error": {"message": "No GPU."}}}, "No GPU."),
    ],
)
async def test_a_turn_with_no_answer_counts_as_the_longest_wait(response, cause):
    async def handler(socket):
        await hear_a_turn(socket)
        await respond(socket, "only", **response)
        await socket.wait_closed()

    async with other_server(handler, max_queue=None) as server:
        samples = await one_call(server)
    assert samples.failures == [cause] and samples.turns[0].wait == 30


async def test_a_server_that_ignores_an_interruption_stops_only_at_its_replys_end():
    async def handler(socket):
        await hear_a_turn(socket)
        await respond(socket, "long", *["response.audio.delta"] * 40)
        await hear_a_turn(socket)
        await respond(socket, "short", "response.audio.delta")
        await socket.wait_closed()

    samples = Samples()
    async with other_server(handler, max_queue=None) as server, dial(server, {}) as wire:
        caller = Caller(wire, samples, 0, {})

        async def converse():
            await caller.take_turn(SCRIPT[0], hears_it_out=False)
            await caller.take_turn(SCRIPT[0])

        await until_first(converse(), caller.microphone.run(), caller.ears())
    assert len(samples.stops) == 1 and samples.stops[0] > 1


async def test_a_full_server_is_told_from_a_broken_one():
    async def full(socket):
        await send(socket, "error", error={"message": "Full."})

    async def broken(socket):
        await send(socket, "session.created")
        await socket.send("<html>")
        await socket.wait_closed()

    async def locked(socket):
        await send(socket, "error", error={"code": "invalid_api_key", "message": "No."})

    def busy(socket, _):
        return socket.respond(HTTPStatus.TOO_MANY_REQUESTS, "")

    outcomes = []
    for handler, how in [(full, {}), (full, {"process_request": busy}), (broken, {}), (locked, {})]:
        async with other_server(handler, **how) as server:
            samples = await one_call(server)
        outcomes.append((samples.admitted, len(samples.refusals), len(samples.failures)))
    assert outcomes == [(0, 1, 0), (0, 1, 0), (1, 0, 1), (0, 0, 1)]
