"""An engine started by another process, which writes a `Launch` to its standard input."""

import os
import signal
import sys
import threading
from functools import partial

import msgspec

from antiphon_engine.app.commands import run
from antiphon_engine.scheduling.crash_marker import add_line
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.launch import CrashReport, Launch


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the pipe closes, however the parent ended
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)  # and so does any child, such as vLLM's
    os._exit(0)


if __name__ == "__main__":
    launch = msgspec.json.decode(sys.stdin.buffer.readline(), type=Launch)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    assert launch.crash_marker
    try:
        run(launch, on_warm=partial(add_line, launch.crash_marker))
    except CommandError as error:
        add_line(launch.crash_marker, msgspec.json.encode(CrashReport(cause=str(error))))
        sys.exit(CommandError.EXIT_STATUS)
    except KeyboardInterrupt:
        pass
