"""Whose work the engine is doing, kept where its parent can read it after a crash."""

import contextlib
import mmap
import os
import threading
from collections.abc import Iterator, Sequence
from typing import IO

import msgspec

from antiphon_protocol.process.launch import CrashReport

_BYTES = 8_192
_MOST_SESSIONS = 64


def _opened(crash_marker: int | str) -> IO[bytes]:
    return open(os.dup(crash_marker) if isinstance(crash_marker, int) else crash_marker, "a+b")


def add_line(crash_marker: int | str, line: bytes = b"") -> None:
    """The line goes after the mapped page, which a step may still be writing."""
    with _opened(crash_marker) as file:
        file.write(b"\n" + line)


class CrashMarker:
    def __init__(self) -> None:
        self._sessions: list[str] = []
        self._mutex = threading.Lock()
        self._page: mmap.mmap | None = None

    def keep_in(self, crash_marker: int | str) -> None:
        with _opened(crash_marker) as file:
            file.truncate(_BYTES)
            self._page = mmap.mmap(file.fileno(), _BYTES)

    @contextlib.contextmanager
    def working_for(self, sessions: Sequence[str]) -> Iterator[None]:
        with self._mutex:
            self._sessions += sessions
            self._write()
        try:
            yield
        finally:
            with self._mutex:
                for session in sessions:
                    self._sessions.remove(session)
                self._write()

    def _write(self) -> None:
        if self._page:
            words = CrashReport(self._sessions[:_MOST_SESSIONS])
            self._page[:] = msgspec.json.encode(words).ljust(_BYTES)
