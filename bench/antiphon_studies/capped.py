"""Caps a process's memory, and measures what one piece of work costs it. It needs Linux."""

import re
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from antiphon_protocol.limits import MIB

ROOM_MIB = 512

Cost = tuple[float, float]  # seconds, and MiB


def cap(process: psutil.Process) -> None:
    """Caps memory above what is held now, since libraries reserve much that they never touch."""
    most = process.memory_info().vms + ROOM_MIB * MIB
    process.rlimit(psutil.RLIMIT_AS, (most, most))


def cost(process: psutil.Process, work: Callable[[], object]) -> Cost:
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # forgets the peak so far
    before, began = _peak_mib(process), time.perf_counter()
    work()
    return time.perf_counter() - began, _peak_mib(process) - before


def told(costs: Sequence[Cost], most_seconds: float = 1.0) -> str:
    """Describes the costs, by the most memory, since later runs reuse what the first one took."""
    seconds, mib = zip(*costs, strict=True)
    assert max(seconds) < most_seconds, f"It took {max(seconds):.1f} s."
    median, longest = statistics.median(seconds) * 1000, max(seconds) * 1000
    return f"median {median:.1f} ms, longest {longest:.1f} ms, {max(mib):.1f} MiB"


def _peak_mib(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024
