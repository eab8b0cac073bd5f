"""What passes between an engine and the process that starts it."""

from msgspec import Struct

from antiphon_protocol.process.keys import LinkKeys
from antiphon_protocol.process.options import EngineOptions, LogOptions


class Launch(Struct):
    """The first line of the engine's standard input."""

    options: EngineOptions
    logs: LogOptions
    keys: LinkKeys | None = None
    # A file, by inherited descriptor or by path. Its last line is a `CrashReport`, and it
    # ends in a newline once the engine is warm.
    crash_marker: int | str | None = None
    index: int = 0  # of the `count` engines that share this machine's devices
    count: int = 1


class CrashReport(Struct):
    sessions: list[str] = []  # those that it is working for, should it crash now
    cause: str = ""  # why it cannot start
