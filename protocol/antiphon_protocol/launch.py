"""What passes between an engine and the process that starts it."""

from msgspec import Struct

from antiphon_protocol.keys import LinkKeys
from antiphon_protocol.options import EngineOptions, LogOptions


class Launch(Struct):
    """The first line of the engine's standard input."""

    options: EngineOptions
    logs: LogOptions
    keys: LinkKeys | None = None
    trail: str | None = None  # a file for its `LastWords`
    index: int = 0  # of the `count` engines that share this machine's devices
    count: int = 1

    @property
    def warm_mark(self) -> str:
        """A file that the engine makes once it is warm."""
        return f"{self.trail}.warm"


class LastWords(Struct):
    sessions: list[str] = []  # those that it is working for, should it crash now
    cause: str = ""  # why it cannot start
