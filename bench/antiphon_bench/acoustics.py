"""Simulates what lies between a caller and the server: a room, and a telephone line."""

import itertools
from typing import Any

import av
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from antiphon_client.internal.files import RATE

_Samples = NDArray[np.float64]
_RING_SECONDS = 0.4  # in which the room's sound falls by 60 dB
_REVERBERATION = 0.5  # of the direct sound's amplitude
_FULL_SCALE = 32_768
_NOISE_SECONDS = 10
_TELEPHONE_RATE = 8_000


class Acoustics(Struct, frozen=True):
    echo: float = 0.0  # as a share of the reply's amplitude
    echo_ms: int = 200
    noise_db: float | None = None  # relative to full scale
    telephone: bool = False


class Room:
    """A room adds its noise, and the echo of what is played in it. Times are in samples."""

    def __init__(self, acoustics: Acoustics, seed: int = 0) -> None:
        chance = np.random.default_rng(seed)
        self._response = acoustics.echo * impulse_response(chance)
        self._delay = acoustics.echo_ms * RATE // 1000
        self._noise = np.zeros(1)
        if acoustics.noise_db is not None:
            self._noise = pink_noise(chance) * _FULL_SCALE * 10 ** (acoustics.noise_db / 20)
        self._at = 0  # of the next sample to be heard
        self._arriving = self._ringing = np.zeros(0)  # both from there on

    def play(self, pcm: bytes, at: int) -> None:
        if self._response.any():
            start = max(0, at + self._delay - self._at)
            arriving = np.pad(self._arriving, (0, max(0, start - len(self._arriving))))
            self._arriving = np.concatenate([arriving, np.frombuffer(pcm, "<i2", len(pcm) // 2)])

    def stop(self, at: int) -> None:
        self._arriving = self._arriving[: max(0, at + self._delay - self._at)]

    def hear(self, pcm: bytes) -> bytes:
        """Returns what the microphone gets while the caller says this."""
        count = len(said := np.frombuffer(pcm, "<i2"))
        direct, self._arriving = self._arriving[:count], self._arriving[count:]
        if direct.any():
            self._ringing = _sum(self._ringing, _convolved(direct, self._response))
        echo, self._ringing = self._ringing[:count], self._ringing[count:]
        noise = self._noise[np.arange(self._at, self._at + count) % len(self._noise)]
        self._at += count
        heard = _sum(said + noise, echo).round().clip(-_FULL_SCALE, _FULL_SCALE - 1)
        return heard.astype("<i2").tobytes()


def impulse_response(chance: np.random.Generator) -> _Samples:
    """Returns a direct sound and its reverberation, which together keep a sound's level."""
    seconds = np.arange(round(_RING_SECONDS * RATE)) / RATE
    response = chance.normal(size=len(seconds)) * 10 ** (-3 * seconds / _RING_SECONDS)
    response *= _REVERBERATION / np.linalg.norm(response)
    response[0] = 1
    return np.asarray(response / np.linalg.norm(response))


def pink_noise(chance: np.random.Generator) -> _Samples:
    """Returns noise like a fan's, with a level of one."""
    spectrum = np.fft.rfft(chance.normal(size=_NOISE_SECONDS * RATE))
    hertz = np.arange(len(spectrum)) / _NOISE_SECONDS
    noise = np.fft.irfft(spectrum / np.sqrt(np.maximum(hertz, 100)))
    return np.asarray(noise / noise.std())


def _convolved(first: _Samples, second: _Samples) -> _Samples:
    count = len(first) + len(second) - 1
    size = 1 << count.bit_length()
    return np.fft.irfft(np.fft.rfft(first, size) * np.fft.rfft(second, size))[:count]


def _sum(first: _Samples, second: _Samples) -> _Samples:
    shorter, longer = sorted((first, second), key=len)
    return np.concatenate([shorter + longer[: len(shorter)], longer[len(shorter) :]])


class TelephoneLine:
    """A line carries 24 kHz PCM as 8 kHz µ-law, in each direction."""

    def __init__(self) -> None:
        self._narrow = av.AudioResampler("s16", "mono", _TELEPHONE_RATE)
        self._widen = av.AudioResampler("s16", "mono", RATE)
        self._encoder, self._decoder = _mu_law("w"), _mu_law("r")

    def encode(self, pcm: bytes) -> bytes:
        frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16", "mono")
        frame.sample_rate = RATE
        packets = map(self._encoder.encode, self._narrow.resample(frame))
        return b"".join(map(bytes, itertools.chain.from_iterable(packets)))

    def decode(self, data: bytes) -> bytes:
        frames = map(self._widen.resample, self._decoder.decode(av.Packet(data)) if data else ())
        return b"".join(each.to_ndarray().tobytes() for each in itertools.chain(*frames))


def _mu_law(mode: Any) -> Any:
    codec: Any = av.CodecContext.create("pcm_mulaw", mode)
    codec.sample_rate, codec.layout, codec.format = _TELEPHONE_RATE, "mono", "s16"
    return codec
