"""The engine processes that `antiphon serve` starts, restarts and ends."""

import asyncio
import logging
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import zmq

from antiphon_gateway.engines.keys import new_keys
from antiphon_gateway.engines.link import EngineLink
from antiphon_gateway.engines.pool import EnginePool
from antiphon_gateway.engines.process import EngineProcess, Exit, engine_options, free_address
from antiphon_protocol.errors import CommandError
from antiphon_protocol.launch import Launch
from antiphon_protocol.options import LogOptions, ModelOptions

_log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 30


async def run_local_engines(
    pool: EnginePool, count: int, models: ModelOptions, logs: LogOptions, drain_timeout: float
) -> None:
    # No other user of the machine can open this folder, or knows these keys.
    with tempfile.TemporaryDirectory(prefix="antiphon-") as folder:
        tasks = []
        for index in range(count):
            path, ours, theirs = f"{folder}/engine-{index}", None, None
            if sys.platform != "win32" and len(path.encode()) < zmq.IPC_PATH_MAX_LEN:
                address = f"ipc://{path}"
            else:
                address, (ours, theirs) = free_address("127.0.0.1"), new_keys()
            options = engine_options(models, address, drain_timeout)
            launch = Launch(options, logs, theirs, f"{path}.trail", index, count)
            engine = pool.add(f"engine {index}", address, ours)
            tasks.append(asyncio.create_task(_supervise(launch, engine, pool)))
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


async def _supervise(launch: Launch, engine: EngineLink, pool: EnginePool) -> None:
    pause = 0
    while True:
        ready_before = engine.times_ready
        ended = await _run_once(launch, engine)
        engine.lose(f"it ended with status {ended.status}")
        pool.blame(ended.suspects)
        cause = ended.cause or f"The engine ended with status {ended.status} before it was ready."
        # One that has never been ready would only fail again. Later, calls are waiting for it.
        if not engine.times_ready:
            raise CommandError(cause)
        if engine.times_ready > ready_before:
            pause = 0
        else:
            _log.error("%s", cause)
            pause = min(2 * pause + 1, _LONGEST_PAUSE_SECONDS)
        await asyncio.sleep(pause)
        _log.warning("Starting %s again", engine.name)


async def _run_once(launch: Launch, engine: EngineLink) -> Exit:
    process = EngineProcess(launch)
    engine.on_hung = process.kill
    with ThreadPoolExecutor(1) as waiter:  # of its own: the default pool has few threads
        try:
            return await asyncio.get_running_loop().run_in_executor(waiter, process.wait)
        except asyncio.CancelledError:
            process.kill()
            raise
