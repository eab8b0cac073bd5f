"""Converts sound: between samples and the bytes of each encoding, and between rates and speeds."""

import contextlib
import functools
from collections.abc import AsyncGenerator
from fractions import Fraction
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from antiphon_engine.util import Floats
from antiphon_protocol.audio import MIX_FADE_SECONDS, MIX_SECONDS, Encoding, mix_weights

_LAWS = {"audio/pcmu": "pcm_mulaw", "audio/pcma": "pcm_alaw"}


def from_bytes(data: bytes, encoding: Encoding) -> Floats:
    """Decodes samples, dropping any part of one at the end."""
    if encoding == "audio/pcm_f32le":
        samples: Floats = np.nan_to_num(np.frombuffer(data, "<f4", len(data) // 4)).clip(-1, 1)
        return samples
    if encoding == "audio/pcm":
        levels = np.frombuffer(data, "<i2", len(data) // 2)
    else:
        levels = _expansion(encoding)[np.frombuffer(data, np.uint8)]
    return np.asarray(levels / np.float32(32768))


def to_bytes(samples: Floats, encoding: Encoding = "audio/pcm") -> bytes:
    samples = np.clip(samples, -1, 1)
    if encoding == "audio/pcm_f32le":
        return samples.astype("<f4").tobytes()
    levels = (samples * 32767).astype("<i2")
    if encoding == "audio/pcm":
        return levels.tobytes()
    return bytes(_compression(encoding)[levels.view("<u2")])


class Resampler:
    def __init__(self, source_rate: int, target_rate: int) -> None:
        self.source_rate = source_rate
        self._filter = av.AudioResampler("flt", "mono", target_rate)

    def convert(self, samples: Floats) -> Floats:
        return self._through(mono_frame(samples, self.source_rate)) if len(samples) else samples

    def flush(self) -> Floats:
        return self._through(None)

    def _through(self, frame: av.AudioFrame | None) -> Floats:
        pieces = [each.to_ndarray()[0] for each in self._filter.resample(frame)]
        return np.concatenate([np.zeros(0, np.float32), *pieces], dtype=np.float32)


class Downmixer:
    """A downmixer makes one stream's channels into one, without letting them cancel out."""

    def __init__(self, rate: int) -> None:
        self._block, self._fade = round(MIX_SECONDS * rate), round(MIX_FADE_SECONDS * rate)
        self._weights: list[float] = []

    def mix(self, samples: NDArray[Any]) -> Floats:
        """Takes [samples, channels]."""
        samples = np.nan_to_num(samples)
        if (channels := samples.shape[1]) == 1:
            return np.asarray(samples[:, 0], np.float32)
        if len(self._weights) != channels:
            self._weights = [1 / channels] * channels
        mixed = []
        for block in np.split(samples, range(self._block, len(samples), self._block)):
            before = self._weights
            self._weights = mix_weights(np.cov(block.T, bias=True).tolist(), before)
            old, new = block @ before, block @ self._weights
            mixed.append(old + (new - old) * np.minimum(np.arange(len(block)) / self._fade, 1))
        mono: Floats = np.concatenate(mixed, dtype=np.float32).clip(-1, 1)
        return mono


async def at_speed(
    chunks: AsyncGenerator[Floats], rate: int, speed: float
) -> AsyncGenerator[Floats]:
    """Changes the pace of speech at the same pitch, for a voice that has only one pace."""
    tempo = None if speed == 1 else _Tempo(rate, speed)
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            if len(samples := tempo.convert(chunk) if tempo else chunk):
                yield samples
    if tempo and len(samples := tempo.convert(None)):
        yield samples


def mono_frame(samples: NDArray[Any], rate: int, format: str = "flt") -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(samples[None], format=format, layout="mono")
    frame.sample_rate = rate
    return frame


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
        """Returns the samples that are ready. `None` ends the stream."""
        self._graph.push(None if samples is None else mono_frame(samples, self._rate))
        pieces = [np.zeros(0, np.float32)]
        with contextlib.suppress(BlockingIOError, EOFError):
            while True:
                pieces.append(self._graph.pull().to_ndarray()[0])
        return np.concatenate(pieces, dtype=np.float32)


# G.711 has no state, so FFmpeg is asked once for every value.


@functools.cache
def _expansion(encoding: Encoding) -> NDArray[Any]:
    (frame,) = _codec(encoding, "r").decode(av.Packet(bytes(range(256))))
    return np.array(frame.to_ndarray()[0])


@functools.cache
def _compression(encoding: Encoding) -> NDArray[np.uint8]:
    levels = np.arange(1 << 16, dtype=np.uint16).view(np.int16)
    frame = mono_frame(levels, 8_000, "s16")
    return np.frombuffer(b"".join(map(bytes, _codec(encoding, "w").encode(frame))), np.uint8)


def _codec(encoding: Encoding, mode: Any) -> Any:
    codec: Any = av.CodecContext.create(_LAWS[encoding], mode)
    codec.sample_rate, codec.layout, codec.format = 8_000, "mono", "s16"
    return codec
