"""An engine admits calls by what a turn costs it."""

import asyncio
from types import SimpleNamespace

import numpy as np
import pytest

from antiphon_engine.app import capacity
from antiphon_engine.backends.common import hardware
from antiphon_engine.interfaces import Heard, Sound, Token
from antiphon_engine.scheduling.scheduler import SessionTasks
from tests.support.servers import running
from tests.support.waiting import until


class Priced:
    """Each model charges a fixed time, and a token's goes by the next of `slowdowns`."""

    rate = 16_000

    def __init__(self, token_seconds, slowdowns=(1, 1, 1)):
        self.token_seconds, self.slowdowns = token_seconds, list(slowdowns)
        self.may_speak = asyncio.Event()
        self.may_speak.set()

    def open(self):
        return self

    async def speak(self, phrase, speed, control):
        await self.may_speak.wait()
        control.worked += 0.05
        yield Sound(np.zeros(2 * self.rate, np.float32), 2.0)

    async def transcribe(self, segment, control):
        control.worked += 0.1
        return Heard("Hello.")

    async def prefill(self, messages, control, options):
        control.worked += 60

    async def generate(self, messages, most, control, options):
        slowdown = self.slowdowns.pop()
        for index in range(most):
            control.worked += self.token_seconds * slowdown * bool(index)
            yield Token("a")


@pytest.fixture
async def start(scheduler, monkeypatch):
    monkeypatch.setattr(capacity, "_IDLE_SECONDS", 0.001)
    monkeypatch.setattr(capacity, "_DOUBT_SECONDS", 0.001)
    tasks = []

    def start(priced, most=16, is_idle=lambda: True):
        models = SimpleNamespace(
            voices=SimpleNamespace(all=[priced]), transcriber=priced, language=priced
        )
        meter, reports = capacity.CapacityMeter(models, SessionTasks(scheduler), 3, most), []
        tasks.append(asyncio.create_task(meter.run(is_idle, reports.append)))
        return meter, reports

    yield start
    for task in tasks:
        task.cancel()


@pytest.mark.parametrize(
    ("token_seconds", "most", "calls"),
    [(0.0125, 16, 10), (0.0125, 6, 6), (0.07, 16, 3), (2, 16, 1)],
)
async def test_a_faster_machine_admits_more_and_a_busy_moment_does_not_count(
    start, token_seconds, most, calls
):
    _, reports = start(Priced(token_seconds, (99, 99, 1, 99, 99, 99)), most)
    await until(lambda: reports)
    assert reports == [calls]


async def test_it_gives_way_to_a_session_and_measures_once_that_has_gone(start):
    priced, sessions = Priced(0.07), []
    priced.may_speak.clear()
    meter, reports = start(priced, is_idle=lambda: not sessions)
    await asyncio.sleep(0.05)
    sessions.append("call"), meter.give_way(), priced.may_speak.set()
    await asyncio.sleep(0.05)
    assert len(priced.slowdowns) == 3
    sessions.clear()
    await until(lambda: reports == [3])


def test_no_more_are_admitted_than_their_histories_fit(monkeypatch):
    monkeypatch.setattr(hardware, "memory_bytes", lambda: 24 * 2**30)
    assert [hardware.calls_in_memory(2**30, weights) for weights in (5e8, 3e9)] == [6, 4]


@pytest.mark.slow
def test_a_real_engine_tells_its_gateway_what_it_has_measured():
    flags = ["--port=0", "--device=cpu", "--plain"]
    with running("serve", *flags) as server:

        def room():
            return sum(server.metric("antiphon_engine_room").values())

        server.wait_ready()
        estimate = room()
        server.wait_for(lambda _: room() != estimate, 180)
        assert 1 <= room() < estimate
