"""Starts a server for one run, so that its first turn and its memory can be measured."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from antiphon_protocol.errors import CommandError


@dataclass(frozen=True)
class OwnServer:
    url: str
    process: psutil.Process

    @property
    def http(self) -> str:
        return self.url.replace("ws", "http", 1).removesuffix("/v1/realtime")

    def memory_mib(self) -> tuple[float, float]:
        """Returns the resident size of the gateway, and of the engine."""
        engine = sum(child.memory_info().rss for child in self.process.children())
        return self.process.memory_info().rss / 2**20, engine / 2**20


@contextlib.contextmanager
def own_server(*flags: str, command: str = "serve") -> Iterator[OwnServer]:
    program = [sys.executable, "-m", "antiphon_gateway", command]
    flags = ("--host=127.0.0.1", "--port=0", "--drain-timeout=0", *flags)
    with subprocess.Popen([*program, *flags], stdout=subprocess.PIPE, text=True) as process:
        try:
            ready = next((line for line in process.stdout or [] if "is ready at" in line), None)
            if ready is None:
                raise CommandError("The server did not start.")
            yield OwnServer(ready.split()[-1], psutil.Process(process.pid))
        finally:
            process.terminate()
