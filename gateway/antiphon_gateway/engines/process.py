"""An engine in a child process, which ends when this process does."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec

from antiphon_protocol.launch import LastWords, Launch
from antiphon_protocol.options import EngineOptions, ModelOptions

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
        assert launch.trail
        self._trail = Path(launch.trail)
        self._trail.write_bytes(b"")
        # In a session of its own it gets no Ctrl-C; it ends when the pipe closes.
        command = [sys.executable, "-P", "-m", "antiphon_engine"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        assert self._process.stdin
        self._process.stdin.write(msgspec.json.encode(launch) + b"\n")
        self._process.stdin.flush()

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
        try:
            words = msgspec.json.decode(self._trail.read_bytes(), type=LastWords)
        except (OSError, msgspec.DecodeError):  # it ended before its first words, or during them
            words = LastWords()
        return Exit(status, words.cause, [] if status in _FROM_OUTSIDE else words.sessions)
