"""Samples to and from the bytes of each encoding."""

import functools
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from antiphon_engine.arrays import Floats
from antiphon_protocol.audio import Encoding

_LAWS = {"audio/pcmu": "pcm_mulaw", "audio/pcma": "pcm_alaw"}


def from_bytes(data: bytes, encoding: Encoding) -> Floats:
    """Part of a sample at the end is dropped."""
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


# G.711 has no state, so FFmpeg is asked once for every value.


@functools.cache
def _expansion(encoding: Encoding) -> NDArray[Any]:
    (frame,) = _codec(encoding, "r").decode(av.Packet(bytes(range(256))))
    return np.array(frame.to_ndarray()[0])


@functools.cache
def _compression(encoding: Encoding) -> NDArray[np.uint8]:
    levels = np.arange(1 << 16, dtype=np.uint16).view(np.int16)
    frame = av.AudioFrame.from_ndarray(levels[None], format="s16", layout="mono")
    frame.sample_rate = 8_000
    return np.frombuffer(b"".join(map(bytes, _codec(encoding, "w").encode(frame))), np.uint8)


def _codec(encoding: Encoding, mode: Any) -> Any:
    codec: Any = av.CodecContext.create(_LAWS[encoding], mode)
    codec.sample_rate, codec.layout, codec.format = 8_000, "mono", "s16"
    return codec
