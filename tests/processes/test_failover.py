"""Calls that outlive their engine. `make study NAME=failover` times the same."""

import asyncio
import random
import signal

import pytest
from PIL import Image

from tests.support.media import b64, encoded, silence, speech
from tests.support.parrot import PARROT, tone
from tests.support.servers import SMALL_MODELS, calling, running, words_of

KILL = pytest.param(signal.SIGKILL, id="killed")
FREEZE = pytest.param(signal.SIGSTOP, id="frozen", marks=pytest.mark.slow)
TEXT = {"output_modalities": ["text"]}


@pytest.fixture(scope="module")
def pair():
    with running("serve", "--port=0", "--engines=2", "--max-sessions=8", env=PARROT) as server:
        yield server


@pytest.fixture
def two(pair):
    pair.wait_engines(2)
    yield pair
    pair.wait_idle()


@pytest.fixture
def one():
    with running("serve", "--port=0", env=PARROT) as server:
        yield server.wait_ready()


async def show(call, colour):
    await call.send(
        "input_video_buffer.append", image=b64(encoded(Image.new("RGB", (64, 64), colour)))
    )


@pytest.mark.parametrize("engines", ["one", "two"])
@pytest.mark.parametrize("number", [KILL, FREEZE])
async def test_a_lost_engine_costs_one_response(request, engines, number):
    server = request.getfixturevalue(engines)
    async with calling(server) as call:
        await show(call, "green")
        await call.write("I am Ada. Go on for ever.")
        await call.send("response.create")
        await call.until("response.output_audio.delta")
        (lost := server.busy_engine).send_signal(number)
        assert (await call.response())["status_details"]["error"]["code"] == "engine_unavailable"
        answer = await call.ask("Who am I?")
        assert "Ada" in answer and "picture" in answer
    await asyncio.to_thread(lost.wait, 30)


@pytest.mark.slow
@pytest.mark.parametrize("engines", [1, 2])
async def test_real_models_still_know_the_name_after_a_kill_and_a_freeze(engines):
    with running("serve", "--port=0", f"--engines={engines}", *SMALL_MODELS) as server:
        async with calling(server) as call:
            await call.stream(speech("Hello, my name is Peter.") + silence(0.7))
            await call.response()
            for number in (signal.SIGKILL, signal.SIGSTOP):
                await asyncio.to_thread(server.wait_engines, engines)
                await call.write("Tell me a long story.")
                await call.send("response.create", response={"instructions": "Write a novel."})
                await call.until("response.output_audio.delta")
                server.busy_engine.send_signal(number)
                assert (await call.response())["status"] == "failed"
                assert "Peter" in await call.ask("What did I say my name is?")


async def test_speech_and_a_watch_go_on_with_the_next_engine(two):
    async with calling(two) as call:
        await call.update(**TEXT, watch={"query": "Tell me when you see red."})
        await call.stream(silence(0.5) + tone(2))
        await call.until("input_audio_buffer.speech_started")
        two.busy_engine.kill()
        await call.stream(tone(1) + silence(0.7))
        assert "A tone of 3 seconds." in words_of(await call.response())
        assert len(call.of("speech_started")) == 1
        await show(call, "red")
        assert (await call.until("watch.decision"))["action"] == "response"


@pytest.mark.parametrize("order", ["crash", pytest.param("hang", marks=pytest.mark.slow)])
async def test_a_session_that_ends_two_engines_is_closed_and_its_neighbour_is_not(two, order):
    async with calling(two) as killer, calling(two) as other:
        await other.ask("I am Ada.")
        await killer.write(order)
        await killer.send("response.create")
        assert (await killer.response())["status"] == "failed"
        await killer.send("response.create")
        assert (await killer.until("error"))["error"]["code"] == "session_ended_engines"
        await killer.socket.wait_closed()
        assert "Ada" in await other.ask("Who am I?")


@pytest.mark.slow
async def test_an_engine_that_no_one_supervises_ends_when_a_step_hangs(tmp_path):
    address = f"ipc://{tmp_path}/link"
    with (
        running("engine", f"--bind={address}", env=PARROT) as engine,
        running("gateway", "--port=0", f"--engine={address}") as server,
    ):
        async with calling(server) as call:
            await call.write("hang")
            await call.send("response.create")
            assert (await call.response())["status"] == "failed"
        assert await asyncio.to_thread(engine.process.wait, 30) == 1
        assert "a step has run for" in engine.errors()


async def talk(server, name, stop):
    """Returns how each response ended. Every one that was completed knew the name."""
    statuses = []
    async with calling(server) as call:
        await call.write(name)
        while not (stop.is_set() and statuses[-1] == "completed"):
            if len(statuses) % 2 == 0:
                await call.stream(tone(1) + silence(0.7), pace=0.02)
            else:
                await call.write("Answer slowly.")
                await call.send("response.create", response=TEXT)
            statuses.append((response := await call.response())["status"])
            assert statuses[-1] == "failed" or name in words_of(response)
    return statuses


def crowd(server, stop):
    return asyncio.gather(*(talk(server, f"Caller-{number}", stop) for number in range(6)))


async def test_draining_one_of_two_engines_fails_no_response(two):
    callers = crowd(two, stop := asyncio.Event())
    await asyncio.sleep(1)
    (leaving := two.engines[0]).terminate()
    await asyncio.to_thread(leaving.wait, 25)  # sooner than its time-out
    stop.set()
    assert {status for each in await callers for status in each} == {"completed"}


@pytest.mark.slow
async def test_twenty_kills_under_load_lose_no_session(two):
    callers, chance = crowd(two, stop := asyncio.Event()), random.Random(0)
    for _ in range(20):
        await asyncio.to_thread(two.wait_engines, 2)
        await asyncio.sleep(chance.random())
        (victim := two.busy_engine).kill()
        await asyncio.to_thread(victim.wait, 30)
        await asyncio.sleep(0.2)
    stop.set()
    assert "failed" in {status for each in await callers for status in each}
