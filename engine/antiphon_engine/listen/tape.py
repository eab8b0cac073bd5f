"""The most recent audio of a stream, addressed by offset."""

import numpy as np

from antiphon_engine.arrays import Floats

_WIDTH = 4  # bytes in a sample


class Tape:
    def __init__(self, length: int) -> None:
        self._length = length
        self._bytes = bytearray()
        self.start = self.end = 0

    def append(self, samples: Floats) -> None:
        self._bytes += samples.tobytes()
        self.end += len(samples)
        if (excess := self.end - self.start - self._length) > 0:
            del self._bytes[: excess * _WIDTH]
            self.start += excess

    def read(self, start: int, end: int) -> Floats:
        first, last = (max(0, offset - self.start) * _WIDTH for offset in (start, end))
        return np.frombuffer(self._bytes[first:last], np.float32)
