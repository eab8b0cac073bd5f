import asyncio
import gc
import random
import threading
import time
import weakref
from collections import Counter

import pytest

from antiphon_engine.scheduling.scheduler import (
    Batched,
    JobControl,
    ScheduledSteps,
    SessionLock,
    choose,
)
from antiphon_engine.session.session import Session
from antiphon_protocol import limits, link
from antiphon_protocol.audio import AudioFormat
from tests.support.fakes import FakeModels, Watch
from tests.support.media import noise, silence
from tests.support.waiting import until

REQUEST = link.Request((link.ContextMessage("user", ("Hi.",)),), 100, link.Speech(AudioFormat()))


def task(deadline, served=0.0, lock=None, waiting=None, **marks):
    control = JobControl(lock or SessionLock(), deadline, served=served, **marks)
    return ScheduledSteps(control, None, "cpu", 1.0, waiting)


def test_the_earliest_deadline_goes_first_and_spare_work_ages():
    waiting, playing, spare = task(10.4, served=10), task(15, served=10), task(None, served=10)
    assert choose([spare, playing, waiting]) == [waiting]
    assert choose([spare, playing]) == [spare]
    starved = task(None, served=5)
    assert choose([waiting, starved]) == [starved]


def test_late_jobs_take_turns():
    long_prompt, about_to_stall = task(1, served=10), task(9.9, served=8)
    assert choose([long_prompt, about_to_stall]) == [about_to_stall]


async def test_a_long_prompt_is_its_own_callers_cost(scheduler, monkeypatch):
    monkeypatch.setattr("antiphon_engine.scheduling.scheduler._FAIR_SECONDS", 0.01)
    order, long = [], JobControl(SessionLock(), 0, max_wait=600)

    def steps(name, count, seconds):
        for _ in range(count):
            time.sleep(seconds)
            order.append(name)
            yield None if name == "long" else name
            yield None

    async def run(name, control, *shape):
        return [each async for each in scheduler.stream(steps(name, *shape), control)]

    reading = asyncio.create_task(run("long", long, 10_000, 0.05))
    await until(lambda: long.spent > 0.5)
    await run("short", JobControl(SessionLock(), time.monotonic()), 10, 0)
    reading.cancel()
    assert order[order.index("short") :][:10] == ["short"] * 10


def test_a_late_job_with_precedence_keeps_its_place_for_a_while_only():
    waiting = task(10.2, served=10)
    playing, long_late = (task(due, served=10.5, grace=1.0) for due in (10, 9))
    assert choose([waiting, playing]) == [playing]
    assert choose([waiting, long_late]) == [waiting]


def test_a_locked_or_paused_session_blocks_no_other():
    other = task(9)
    assert choose([task(1, lock=SessionLock(locked=True)), task(2, paused=True), other]) == [other]


def test_a_batch_has_one_call_and_one_job_of_each_session():
    lock, call = SessionLock(), Batched(len, None)
    first, twin = task(1, lock=lock, waiting=call), task(2, lock=lock, waiting=call)
    second, unlike = task(3, waiting=call), task(4, waiting=Batched(sum, None))
    assert choose([first, twin, second, unlike]) == [first, second]
    twin.control = first.control
    assert choose([first, twin, second, unlike]) == [twin, first, second]


async def test_a_step_that_raises_in_a_batch_fails_its_own_job_alone(scheduler):
    gate, sizes = threading.Event(), []

    def invert(numbers):
        sizes.append(len(numbers))
        return [1 / number for number in numbers]

    def steps(number):
        gate.wait()
        yield (yield Batched(invert, number))

    async def run(number):
        return [
            each async for each in scheduler.stream(steps(number), JobControl(SessionLock(), 0))
        ]

    results = asyncio.gather(run(2), run(0), run(4), return_exceptions=True)
    await until(lambda: scheduler.task_count == 3)
    gate.set()
    half, error, quarter = await results
    assert (half, type(error), quarter, sizes[0]) == ([0.5], ZeroDivisionError, [0.25], 3)


async def test_the_age_of_a_hung_step_is_seen_from_outside(scheduler):
    gate = threading.Event()

    def steps():
        yield gate.wait()

    result = asyncio.ensure_future(
        anext(scheduler.stream(steps(), JobControl(SessionLock(), 0), "cpu", 0.01))
    )
    await until(lambda: scheduler.running_step()[0] > scheduler.running_step()[1])
    gate.set()
    assert await result


@pytest.mark.parametrize("seed", range(5))
async def test_cancelling_and_closing_at_random_moments_is_safe(scheduler, seed):
    rng, watch = random.Random(seed), Watch(seed)
    models = FakeModels(scheduler, watch).models()
    started, ended, alive = Counter(), Counter(), weakref.WeakSet()
    outcomes = set()

    def report(message):
        if isinstance(message, link.JobReport):
            assert not ended[message.session, message.job], "output after the end"
        if isinstance(message, link.Ended):
            ended[message.session, message.job] += 1
            outcomes.add(message.outcome)

    async def call(name):
        session = Session(name, models, scheduler, report)
        alive.add(session)
        session.handle(link.Listen(name, silence_ms=200))
        for job in range(rng.randint(1, 12)):
            command = rng.choice(
                [
                    link.Generate(name, job, REQUEST, aside=rng.random() < 0.5),
                    link.Prefill(name, job, REQUEST.context),
                    link.Cancel(name, rng.randint(0, job)),
                    link.Audio(name, data=noise(0.2, 0.2) + silence(rng.random() * 0.3)),
                    link.Commit(name),
                    link.Clear(name),
                ]
            )
            if isinstance(command, link.Generate | link.Prefill):
                started[name, job] += 1
            session.handle(command)
            await asyncio.sleep(rng.choice([0, 0.001, 0.01, 0.1]) * rng.random())
        await session.close()
        watch.freed.add(session._tasks._lock)

    async def caller(number):
        for count in range(6):
            await call(f"{number}-{count}")

    await asyncio.gather(*map(caller, range(4)))
    await asyncio.sleep(0.05)  # time for a step that should not run
    assert watch.faults == []
    assert watch.steps > 100 and watch.most_at_once > 1 and outcomes == {"done", "cancelled"}
    assert ended == started
    assert (scheduler.task_count, watch.open_generators) == (0, 0)
    assert asyncio.all_tasks() == {asyncio.current_task()}
    gc.collect()
    assert not alive


async def test_a_reply_pauses_without_credit_and_goes_on_with_it(scheduler):
    reports = []
    models = FakeModels(scheduler, reply="A sentence. " * 20).models()
    session = Session("s", models, scheduler, reports.append)

    def sent():
        return sum(len(report.data) for report in reports if isinstance(report, link.Sound))

    session.handle(link.Generate("s", 1, REQUEST))
    await until(lambda: sent() >= limits.OUTPUT_CREDIT_BYTES)
    await asyncio.sleep(0.3)
    assert sent() <= limits.OUTPUT_CREDIT_BYTES + 48_000
    session.handle(link.Credit("s", 1, 10**7))
    await until(lambda: isinstance(reports[-1], link.Ended))
    assert (reports[-1].outcome, sent()) == ("done", 20 * 48_000)
    await session.close()


async def test_a_failed_job_is_reported_and_the_session_goes_on(scheduler):
    reports, fakes = [], FakeModels(scheduler)
    session = Session("s", fakes.models(), scheduler, reports.append)
    for job, (fakes.reply, outcome) in enumerate([("One raise", "failed"), ("One.", "done")]):
        reports.clear()
        session.handle(link.Generate("s", job, REQUEST))
        await until(lambda: reports and isinstance(reports[-1], link.Ended))
        assert reports[-1].outcome == outcome
    await session.close()


async def test_a_gate_starts_no_step_while_a_turn_is_expected_unless_it_is_overdue(
    scheduler, monkeypatch
):
    monkeypatch.setattr("antiphon_engine.scheduling.scheduler._URGENT_HOLD_SECONDS", 600)
    scheduler.expect_urgent()

    async def run(**control):
        steps = (each for each in ["done"])
        return [
            each
            async for each in scheduler.stream(steps, JobControl(SessionLock(), None, **control))
        ]

    waiting = asyncio.create_task(run(max_wait=600))
    assert await run() == await run(max_wait=2.5, served=0) == ["done"]
    assert not waiting.done()
    waiting.cancel()
