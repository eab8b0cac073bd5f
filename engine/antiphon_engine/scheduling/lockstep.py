"""Turns a call that reports through a callback into a generator, so that it runs in steps."""

import contextlib
import queue
import threading
from collections.abc import Callable, Generator
from concurrent.futures import Executor
from typing import TypeVar

_T = TypeVar("_T")


class _Abandoned(BaseException):
    pass


def lockstep(
    call: Callable[[Callable[[_T], None]], object], executor: Executor | None = None
) -> Generator[_T]:
    """Runs `call` on its own thread, but only while the generator is being advanced or closed."""
    reports: queue.SimpleQueue[tuple[_T] | Exception | None] = queue.SimpleQueue()
    go_on: queue.SimpleQueue[bool] = queue.SimpleQueue()

    def report(value: _T) -> None:
        reports.put((value,))
        if not go_on.get():
            raise _Abandoned

    def run() -> None:
        try:
            with contextlib.suppress(_Abandoned):
                call(report)
            reports.put(None)
        except Exception as error:
            reports.put(error)

    if executor:
        wait: Callable[[], None] = executor.submit(run).result
    else:
        (thread := threading.Thread(target=run, daemon=True)).start()
        wait = thread.join
    try:
        while (outcome := reports.get()) is not None:
            if isinstance(outcome, Exception):
                raise outcome
            yield outcome[0]
            go_on.put(True)
    finally:
        go_on.put(False)
        wait()
