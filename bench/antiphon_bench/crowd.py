"""Runs one round's callers, in processes that do nothing else."""

import asyncio
import multiprocessing
import signal
import time
from collections.abc import Callable

from antiphon_bench.plan import Plan
from antiphon_bench.records import Samples
from antiphon_bench.scenarios import VirtualUser
from antiphon_client.internal.pacing import until_first
from antiphon_protocol.process import open_files

_CLOCK_CHECK_SECONDS = 0.1


def gather(plan: Plan, processes: int, progress: Callable[[float], None]) -> Samples:
    """Returns the samples of one round. `progress` is told the seconds gone, twice a second."""
    count, began = min(processes, plan.sessions), time.monotonic()
    shares = [(plan, range(first, plan.sessions, count)) for first in range(count)]
    context = multiprocessing.get_context("spawn")
    with context.Pool(count, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        pending = pool.starmap_async(_work, shares, chunksize=1)
        while not pending.ready():
            progress(time.monotonic() - began)
            pending.wait(0.5)
        return sum(pending.get(), Samples())


def _work(plan: Plan, numbers: range) -> Samples:
    open_files.raise_limit()
    return asyncio.run(_run_users(plan, numbers))


async def _run_users(plan: Plan, numbers: range) -> Samples:
    samples, start = Samples(), time.monotonic()

    async def everyone() -> None:
        await asyncio.gather(
            *(VirtualUser(plan, number, start, samples).run() for number in numbers)
        )

    await until_first(everyone(), check_clock(samples.timing_errors))
    return samples


async def check_clock(errors: list[float]) -> None:
    """Records how late this process wakes, which is how wrong any time that it takes can be."""
    while True:
        due = time.monotonic() + _CLOCK_CHECK_SECONDS
        await asyncio.sleep(_CLOCK_CHECK_SECONDS)
        errors.append(max(0.0, time.monotonic() - due))
