"""A process that ends what its parent started, once the parent has gone.

vLLM's processes outlive a parent that is killed, and would keep the GPU from the next engine.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import psutil


def start() -> subprocess.Popen[bytes]:
    """Its work begins when the pipe to it closes, however that comes about."""
    command = [sys.executable, "-P", __file__, str(os.getpid())]
    return subprocess.Popen(command, stdin=subprocess.PIPE)


def _reap(parent: psutil.Process) -> None:
    closed = threading.Thread(target=sys.stdin.buffer.read, daemon=True)
    closed.start()
    offspring: set[psutil.Process] = set()
    while closed.is_alive():  # orphans cannot be traced, so they are noted while they have a parent
        with contextlib.suppress(psutil.Error):
            offspring = {p for p in offspring if p.is_running()} | {
                *parent.children(recursive=True)
            }
        closed.join(0.5)
    for process in offspring - {psutil.Process()}:
        with contextlib.suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to the whole group
    _reap(psutil.Process(int(sys.argv[1])))
