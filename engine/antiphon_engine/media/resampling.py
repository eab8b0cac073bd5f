"""Mono audio from one rate to another, the same however the stream is cut up."""

import av
import numpy as np

from antiphon_engine.arrays import Floats


class Resampler:
    def __init__(self, source_rate: int, target_rate: int) -> None:
        self.source_rate = source_rate
        self._filter = av.AudioResampler("flt", "mono", target_rate)

    def convert(self, samples: Floats) -> Floats:
        if not len(samples):
            return samples
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate = self.source_rate
        return self._through(frame)

    def flush(self) -> Floats:
        return self._through(None)

    def _through(self, frame: av.AudioFrame | None) -> Floats:
        pieces = [each.to_ndarray()[0] for each in self._filter.resample(frame)]
        return np.concatenate([np.zeros(0, np.float32), *pieces], dtype=np.float32)
