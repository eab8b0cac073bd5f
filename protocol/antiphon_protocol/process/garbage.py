"""Frees ended calls on a timer, since their sound and pictures are held in reference cycles.

Python starts a full collection by counting objects, not bytes, so a quiet server would keep them
for many minutes and an idle one for good.
"""

import gc
from collections.abc import Callable

_LEAST_SECONDS = 10.0
# A collection pauses every call, and is longer the more objects are alive, so a busy process
# waits longer for the next. This rate keeps the pauses under a thousandth of its time.
_OBJECTS_A_SECOND = 500


def collect_regularly(call_later: Callable[[float, Callable[[], None]], object]) -> None:
    """Call it once the process has started, with its event loop's timer."""

    def collect() -> None:
        gc.collect()
        call_later(max(_LEAST_SECONDS, len(gc.get_objects()) / _OBJECTS_A_SECOND), collect)

    gc.freeze()  # or each full collection stalls every call, walking the libraries' objects
    call_later(_LEAST_SECONDS, collect)
