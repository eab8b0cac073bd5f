"""Starts, restarts and ends the engine processes of `antiphon serve`, each in a private folder."""

import asyncio
import contextlib
import logging
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import msgspec
import zmq

from antiphon_gateway.engines.keys import new_keys
from antiphon_gateway.engines.pool import EnginePool
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.launch import CrashReport, Launch
from antiphon_protocol.process.options import EngineOptions, LogOptions, ModelOptions

_log = logging.getLogger(__name__)

_FROM_OUTSIDE = {0, -signal.SIGTERM, -getattr(signal, "SIGKILL", signal.SIGTERM)}  # so no crash
_LONGEST_PAUSE_SECONDS = 30
_CHECK_SECONDS = 0.5


@dataclass(frozen=True)
class EngineExit:
    status: int
    cause: str  # why it could not start, if it knew
    suspects: list[str]  # the sessions that it was working for, if it crashed


def engine_options(models: ModelOptions, bind: str, drain_timeout: float) -> EngineOptions:
    return EngineOptions(**msgspec.structs.asdict(models), bind=bind, drain_timeout=drain_timeout)


def free_address(host: str) -> str:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, 0), family=family) as probe:
        return f"tcp://{f'[{host}]' if ':' in host else host}:{probe.getsockname()[1]}"


class EngineProcess:
    def __init__(self, launch: Launch) -> None:
        suffix = f"-engine-{launch.index}.trail"
        made, path = tempfile.mkstemp(suffix, "antiphon-", temporary_root())
        os.close(made)
        self._crash_marker, self._reading = open(path, "a+b", buffering=0), threading.Lock()  # noqa: SIM115
        # A file with no name is safe from cleaners. On Windows, one that is open is.
        inherited = [] if sys.platform == "win32" else [self._crash_marker.fileno()]
        if inherited:
            os.unlink(path)
        launch = msgspec.structs.replace(launch, crash_marker=inherited[0] if inherited else path)
        # In a session of its own it gets no Ctrl-C; it ends when the pipe closes.
        command = [sys.executable, "-P", "-m", "antiphon_engine"]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, start_new_session=True, pass_fds=inherited
        )
        assert self._process.stdin
        self._process.stdin.write(msgspec.json.encode(launch) + b"\n")
        self._process.stdin.flush()

    @property
    def is_warm(self) -> bool:
        return self._read_crash_marker().endswith(b"\n")

    def terminate(self) -> None:
        """Asks the engine to hand its sessions over, and then to end."""
        self._process.terminate()

    def kill(self) -> None:
        """Kills the engine and its children, such as vLLM's, which would keep the GPU's memory."""
        if sys.platform == "win32":
            self._process.kill()
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def wait(self) -> EngineExit:
        status = self._process.wait()
        self.kill()
        assert self._process.stdin
        self._process.stdin.close()
        last_line = self._read_crash_marker().strip().rpartition(b"\n")[2]
        with self._reading:
            self._crash_marker.close()
        if sys.platform == "win32":
            with contextlib.suppress(OSError):
                os.unlink(self._crash_marker.name)
        try:
            report = msgspec.json.decode(last_line, type=CrashReport)
        except msgspec.DecodeError:  # it ended before its first report, or during one
            report = CrashReport()
        return EngineExit(status, report.cause, [] if status in _FROM_OUTSIDE else report.sessions)

    def _read_crash_marker(self) -> bytes:
        with self._reading:
            if self._crash_marker.closed:
                return b""
            self._crash_marker.seek(0)
            return self._crash_marker.read()


def temporary_root() -> str:
    if not os.path.isdir(tempfile.gettempdir()):
        tempfile.tempdir = None  # the library would keep giving its first choice
    return tempfile.gettempdir()


class PrivateFolder:
    """No other user can open this folder. Anyone may take a deleted name, so none is reused."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="antiphon-", dir=temporary_root()))
        self._made = self._identity()

    def is_intact(self) -> bool:
        try:
            return self._identity() == self._made
        except OSError:
            return False

    def has(self, name: str) -> bool:
        return os.path.exists(self.path / name)

    def close(self) -> None:
        if self.is_intact():
            shutil.rmtree(self.path, ignore_errors=True)

    def _identity(self) -> tuple[int, int, int]:
        found = self.path.lstat()
        return found.st_uid, stat.S_IFMT(found.st_mode), stat.S_IMODE(found.st_mode)


class _Supervisor:
    """A supervisor keeps one engine running, each time in a new folder."""

    def __init__(self, pool: EnginePool, launch: Launch) -> None:
        self._pool, self._launch = pool, launch
        self._process: EngineProcess | None = None
        self._socket_folder: PrivateFolder | None = None  # None if keys guard the link instead
        name = f"engine {launch.index}"
        self._link = pool.add(name, on_hung=self._kill, trusts_address=self._trusts_address)

    async def run(self) -> None:
        engine, pause = self._link, 0
        while True:
            ready_before = engine.times_ready
            try:
                with contextlib.closing(PrivateFolder()) as folder:
                    ended = await self._run_once(folder)
                    was_cleaned = not folder.is_intact()
            except OSError as error:
                ended, was_cleaned = EngineExit(1, f"Cannot start an engine: {error}.", []), False
            engine.lose(f"it ended with status {ended.status}")
            self._pool.blame(ended.suspects)
            early = f"The engine ended with status {ended.status} before it was ready."
            cause = ended.cause or early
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

    async def _run_once(self, folder: PrivateFolder) -> EngineExit:
        # No other user of the machine can open this folder, or knows these keys.
        engine, path, ours, theirs = self._link, folder.path / "engine", None, None
        if sys.platform != "win32" and len(bytes(path)) < zmq.IPC_PATH_MAX_LEN:
            address = f"ipc://{path}"
        else:
            address, (ours, theirs) = free_address("127.0.0.1"), new_keys()
        engine.move(address, ours)
        self._socket_folder, ready_before = None if ours else folder, engine.times_ready
        options = msgspec.structs.replace(self._launch.options, bind=address)
        launch = msgspec.structs.replace(self._launch, options=options, keys=theirs)
        self._process = process = EngineProcess(launch)
        with ThreadPoolExecutor(1) as waiter:  # of its own: the default pool has few threads
            ended = asyncio.get_running_loop().run_in_executor(waiter, process.wait)
            try:
                while not (await asyncio.wait([ended], timeout=_CHECK_SECONDS))[0]:
                    # A link that is up needs no file, but one that is down cannot be made without.
                    has_bound = engine.times_ready > ready_before
                    is_unbound = has_bound and not (ours or folder.has(path.name))
                    if engine.status is None and (is_unbound or not self._trusts_address()):
                        process.kill()
            except asyncio.CancelledError:
                process.kill()
                raise
            return ended.result()

    def _kill(self) -> None:
        if self._process:
            self._process.kill()

    def _trusts_address(self) -> bool:
        return self._socket_folder is None or self._socket_folder.is_intact()


async def run_local_engines(
    pool: EnginePool, count: int, models: ModelOptions, logs: LogOptions, drain_timeout: float
) -> None:
    options = engine_options(models, "", drain_timeout)
    launches = [Launch(options, logs, index=index, count=count) for index in range(count)]
    tasks = [asyncio.create_task(_Supervisor(pool, launch).run()) for launch in launches]
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
