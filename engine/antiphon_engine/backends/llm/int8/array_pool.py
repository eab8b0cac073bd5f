"""Reuses large arrays, since in a virtual machine new pages can cost more than a whole turn.

Each array is a mapping of its own. In malloc's heap, one that is dropped would leave a hole that
stays resident, and an engine would grow with the calls that it has served.
"""

import contextlib
import math
import mmap
import sys
import threading
from dataclasses import dataclass
from typing import cast

import numpy as np

from antiphon_engine.util import Floats


@dataclass(eq=False)
class _Spare:
    array: Floats
    resident: int  # bytes, from its start


class ArrayPool:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._spare: list[_Spare] = []  # oldest first
        self._mutex = threading.RLock()  # a finaliser may give one back on any thread, at any time

    def take(self, shape: tuple[int, ...]) -> Floats:
        """Return an array, which may hold old values."""
        with self._mutex:
            for each in reversed(self._spare.copy()):
                if each.array.shape == shape:
                    self._spare = [other for other in self._spare if other is not each]
                    return each.array
        pages = mmap.mmap(-1, 4 * math.prod(shape), access=mmap.ACCESS_COPY)
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # a kernel may be built without huge pages
                pages.madvise(mmap.MADV_HUGEPAGE)
        return np.ndarray(shape, np.float32, pages)

    def give_back(self, array: Floats) -> None:
        """Keep an array from `take`. On Linux, the oldest loses only what is over the budget."""
        if array.nbytes > self._most_bytes:
            return
        with self._mutex:
            self._spare.append(_Spare(array, array.nbytes))
            while (excess := sum(each.resident for each in self._spare) - self._most_bytes) > 0:
                oldest = self._spare[0]
                oldest.resident = (oldest.resident - excess) // mmap.PAGESIZE * mmap.PAGESIZE
                if sys.platform == "linux" and oldest.resident > 0:
                    pages = cast(mmap.mmap, oldest.array.base)
                    pages.madvise(mmap.MADV_DONTNEED, oldest.resident)
                else:
                    self._spare.pop(0)
