"""The engine processes that `antiphon serve` starts, restarts and ends."""

import asyncio
import contextlib
import logging
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import zmq

from antiphon_gateway.engines.keys import new_keys
from antiphon_gateway.engines.link import EngineLink
from antiphon_gateway.engines.pool import EnginePool
from antiphon_gateway.engines.process import EngineProcess, Exit, engine_options, free_address
from antiphon_gateway.engines.temporary import PrivateFolder
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.launch import Launch
from antiphon_protocol.process.options import LogOptions, ModelOptions

_log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 30
_CHECK_SECONDS = 0.5


async def run_local_engines(
    pool: EnginePool, count: int, models: ModelOptions, logs: LogOptions, drain_timeout: float
) -> None:
    tasks, options = [], engine_options(models, "", drain_timeout)
    for index in range(count):
        launch, engine = (
            Launch(options, logs, index=index, count=count),
            pool.add(f"engine {index}"),
        )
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
        try:
            with contextlib.closing(PrivateFolder()) as folder:
                ended = await _run_once(launch, engine, folder)
                was_cleaned = not folder.is_intact()
        except OSError as error:
            ended, was_cleaned = Exit(1, f"Cannot start an engine: {error}.", []), False
        engine.lose(f"it ended with status {ended.status}")
        pool.blame(ended.suspects)
        cause = ended.cause or f"The engine ended with status {ended.status} before it was ready."
        # One that has never been ready would only fail again. Later, calls are waiting for it.
        if not (engine.times_ready or was_cleaned):
            raise CommandError(cause)
        if engine.times_ready > ready_before:
            pause = 0
        else:
            _log.error("%s", "The engine's folder was deleted." if was_cleaned else cause)
            pause = min(2 * pause + 1, _LONGEST_PAUSE_SECONDS)
        await asyncio.sleep(pause)
        _log.warning("Starting %s again", engine.name)


async def _run_once(launch: Launch, engine: EngineLink, folder: PrivateFolder) -> Exit:
    # No other user of the machine can open this folder, or knows these keys.
    path, ours, theirs = folder.path / "engine", None, None
    if sys.platform != "win32" and len(bytes(path)) < zmq.IPC_PATH_MAX_LEN:
        address = f"ipc://{path}"
    else:
        address, (ours, theirs) = free_address("127.0.0.1"), new_keys()
    engine.move(address, ours)
    engine.trusts_address = lambda: ours is not None or folder.is_intact()
    options = msgspec.structs.replace(launch.options, bind=address)
    process = EngineProcess(msgspec.structs.replace(launch, options=options, keys=theirs))
    engine.on_hung, ready_before = process.kill, engine.times_ready
    with ThreadPoolExecutor(1) as waiter:  # of its own: the default pool has few threads
        ended = asyncio.get_running_loop().run_in_executor(waiter, process.wait)
        try:
            while not (await asyncio.wait([ended], timeout=_CHECK_SECONDS))[0]:
                # A link that is up needs no file, but one that is down cannot be made without it.
                is_unbound = engine.times_ready > ready_before and not (
                    ours or folder.has(path.name)
                )
                if engine.status is None and (is_unbound or not engine.trusts_address()):
                    process.kill()
        except asyncio.CancelledError:
            process.kill()
            raise
        return ended.result()
