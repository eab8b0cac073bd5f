"""Speeds speech up or slows it down at the same pitch, for a voice that has only one pace."""

import contextlib
from collections.abc import AsyncGenerator
from fractions import Fraction

import av
import numpy as np

from antiphon_engine.arrays import Floats


async def at_speed(
    chunks: AsyncGenerator[Floats], rate: int, speed: float
) -> AsyncGenerator[Floats]:
    tempo = None if speed == 1 else _Tempo(rate, speed)
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            if len(samples := tempo.convert(chunk) if tempo else chunk):
                yield samples
    if tempo and len(samples := tempo.convert(None)):
        yield samples


class _Tempo:
    def __init__(self, rate: int, speed: float) -> None:
        self._rate, self._graph = rate, av.filter.Graph()
        # One filter goes no slower than a half.
        factors = [speed] if speed >= 0.5 else [0.5, 2 * speed]
        self._graph.link_nodes(
            self._graph.add_abuffer(
                sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)
            ),
            *(self._graph.add("atempo", str(factor)) for factor in factors),
            self._graph.add("abuffersink"),
        ).configure()

    def convert(self, samples: Floats | None) -> Floats:
        """`None` ends the stream."""
        frame = None
        if samples is not None:
            frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
            frame.sample_rate = self._rate
        self._graph.push(frame)
        pieces = [np.zeros(0, np.float32)]
        with contextlib.suppress(BlockingIOError, EOFError):
            while True:
                pieces.append(self._graph.pull().to_ndarray()[0])
        return np.concatenate(pieces, dtype=np.float32)
