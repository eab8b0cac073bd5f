"""Defines what passes between an engine and the process that starts it."""

import os
from typing import IO

from msgspec import Struct

from antiphon_protocol.process.keys import LinkKeys
from antiphon_protocol.process.options import EngineOptions, LogOptions


class Launch(Struct):
    """The parent writes this as the first line of the engine's standard input."""

    options: EngineOptions
    logs: LogOptions
    keys: LinkKeys | None = None
    # A file, by inherited descriptor or by path. Its last line is a `CrashReport`, and it
    # ends in a newline once the engine is warm.
    crash_marker: int | str | None = None
    index: int = 0  # of the `count` engines that share this machine's devices
    count: int = 1

    def open_crash_marker(self) -> IO[bytes]:
        marker = self.crash_marker
        assert marker
        return open(os.dup(marker) if isinstance(marker, int) else marker, "a+b")


class CrashReport(Struct):
    sessions: list[str] = []  # those that it is working for, should it crash now
    cause: str = ""  # why it cannot start
