"""Frees ended calls by the clock, since their sound and pictures are held in reference cycles.

Python starts a full collection by counting objects, not bytes, so a quiet server would keep them
for many minutes and an idle one for good.
"""

import asyncio
import gc
import time

_LEAST_SECONDS, _MOST_SECONDS = 10.0, 300.0
# A collection pauses every call, and is longer the more there are, so a busy process has fewer.
_SHARE_OF_TIME = 1 / 5_000


def collect_regularly() -> None:
    """Call it in the running loop, once the process has started."""
    gc.freeze()  # or each full collection stalls every call, walking the libraries' objects
    asyncio.get_running_loop().call_later(_LEAST_SECONDS, _collect)


def _collect() -> None:
    began = time.thread_time()
    gc.collect()
    wait = (time.thread_time() - began) / _SHARE_OF_TIME
    asyncio.get_running_loop().call_later(min(max(wait, _LEAST_SECONDS), _MOST_SECONDS), _collect)
