"""Runs an engine for another process, which writes a `Launch` to its standard input."""

import os
import signal
import sys
import threading
from functools import partial

import msgspec

from antiphon_engine.app.commands import run
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.launch import CrashReport, Launch


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the pipe closes, however the parent ended
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)  # and so does any child, such as vLLM's
    os._exit(0)


def _tell_parent(launch: Launch, line: bytes = b"") -> None:
    """Adds a line to the crash marker, after the mapped page, which a step may still be writing."""
    with launch.open_crash_marker() as file:
        file.write(b"\n" + line)


if __name__ == "__main__":
    launch = msgspec.json.decode(sys.stdin.buffer.readline(), type=Launch)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        run(launch, on_warm=partial(_tell_parent, launch))
    except CommandError as error:
        _tell_parent(launch, msgspec.json.encode(CrashReport(cause=str(error))))
        sys.exit(CommandError.EXIT_STATUS)
    except KeyboardInterrupt:
        pass
