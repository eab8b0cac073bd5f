"""An engine in a child process, which ends when this process does."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from dataclasses import dataclass

import msgspec

from antiphon_gateway.engines.temporary import temporary_root
from antiphon_protocol.process.launch import LastWords, Launch
from antiphon_protocol.process.options import EngineOptions, ModelOptions

_FROM_OUTSIDE = {0, -signal.SIGTERM, -getattr(signal, "SIGKILL", signal.SIGTERM)}


@dataclass(frozen=True)
class Exit:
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
        self._trail, self._reading = open(path, "a+b", buffering=0), threading.Lock()  # noqa: SIM115
        # A file with no name is safe from cleaners. On Windows, one that is open is.
        inherited = [] if sys.platform == "win32" else [self._trail.fileno()]
        if inherited:
            os.unlink(path)
        launch = msgspec.structs.replace(launch, trail=inherited[0] if inherited else path)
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
        return self._read_trail().endswith(b"\n")

    def drain(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        """With any children of its own, such as vLLM's, which would keep the GPU's memory."""
        if sys.platform == "win32":
            self._process.kill()
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def wait(self) -> Exit:
        status = self._process.wait()
        self.kill()
        assert self._process.stdin
        self._process.stdin.close()
        last_line = self._read_trail().strip().rpartition(b"\n")[2]
        with self._reading:
            self._trail.close()
        if sys.platform == "win32":
            with contextlib.suppress(OSError):
                os.unlink(self._trail.name)
        try:
            words = msgspec.json.decode(last_line, type=LastWords)
        except msgspec.DecodeError:  # it ended before its first words, or during them
            words = LastWords()
        return Exit(status, words.cause, [] if status in _FROM_OUTSIDE else words.sessions)

    def _read_trail(self) -> bytes:
        with self._reading:
            if self._trail.closed:
                return b""
            self._trail.seek(0)
            return self._trail.read()
