"""Reuses large arrays, since in a virtual machine new pages can cost more than a whole turn."""

import threading

import numpy as np

from antiphon_engine.util import Floats


class ArrayPool:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._spare: list[Floats] = []  # oldest first
        self._mutex = threading.RLock()  # a finaliser may give one back on any thread, at any time

    def take(self, shape: tuple[int, ...]) -> Floats:
        """Return an array, which may hold old values."""
        with self._mutex:
            for each in self._spare.copy():
                if each.shape == shape:
                    self._spare = [other for other in self._spare if other is not each]
                    return each
        return np.zeros(shape, np.float32)

    def give_back(self, array: Floats) -> None:
        if array.nbytes <= self._most_bytes:
            with self._mutex:
                self._spare.append(array)
                while sum(each.nbytes for each in self._spare) > self._most_bytes:
                    self._spare.pop(0)
