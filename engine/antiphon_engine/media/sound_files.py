"""Reads the sound files that clients upload, and writes compressed ones."""

import io
from collections.abc import Iterator

import av
import numpy as np

from antiphon_engine.media.containers import UnseekableFile, open_inline
from antiphon_engine.media.pcm import mono_frame
from antiphon_engine.util import Floats
from antiphon_protocol import limits, link
from antiphon_protocol.errors import ErrorCode, RequestError

_FORMATS = "wav,w64,mp3,mov,matroska,ogg,flac,aac,aiff,caf,amr,mpeg"
_CODECS = {  # muxer, encoder
    "mp3": ("mp3", "libmp3lame"),
    "opus": ("ogg", "libopus"),
    "aac": ("adts", "aac"),
    "flac": ("flac", "flac"),
}
_BIT_RATE = 64_000


def decode_sound(data: bytes, rate: int) -> Iterator[Floats]:
    """Yields a file's sound in mono, a second at a time."""
    seconds = 0.0
    try:
        for frame in _resampled(data, rate):
            if (seconds := seconds + frame.samples / rate) > limits.RECORDING_SECONDS:
                message = f"It is longer than the limit of {limits.RECORDING_SECONDS} seconds."
                raise RequestError(ErrorCode.TOO_LARGE, message)
            yield np.nan_to_num(frame.to_ndarray()[0]).astype(np.float32, copy=False)
    except av.FFmpegError as error:
        message = f"It is not a whole sound file of a known kind: {error.strerror}."
        raise RequestError(ErrorCode.INVALID_MEDIA, message) from None


def _resampled(data: bytes, rate: int) -> Iterator[av.AudioFrame]:
    with open_inline(data, _FORMATS) as file:
        if not file.streams.audio:
            raise RequestError(ErrorCode.INVALID_MEDIA, "It has no sound.")
        if not file.streams.audio[0].codec_context:
            raise RequestError(ErrorCode.INVALID_MEDIA, "Its sound's codec is not known.")
        resampler, shape = av.AudioResampler(), None
        for frame in _decoded(file):
            # Files that were joined end to end may change their rate or channels midway.
            if shape != (shape := (frame.sample_rate, frame.layout.name, frame.format.name)):
                yield from resampler.resample(None)
                resampler = av.AudioResampler("flt", "mono", rate, frame_size=rate)
            frame.pts = None
            yield from resampler.resample(frame)
        yield from resampler.resample(None)


def _decoded(file: av.container.InputContainer) -> Iterator[av.AudioFrame]:
    """Skips what is not sound, as a player does: tags between joined files, or a cut-off end."""
    has_sound, fault = False, None
    for packet in file.demux(file.streams.audio[0]):
        try:
            frames = packet.decode()
        except av.InvalidDataError as error:
            fault = error
            continue
        has_sound = has_sound or bool(frames)
        yield from frames
    if fault and not has_sound:
        raise fault


class Compressor:
    def __init__(self, container: link.Container, rate: int, *, whole: bool) -> None:
        muxer, encoder = _CODECS[container]
        self._sink = io.BytesIO() if whole else UnseekableFile()
        self._file = av.open(self._sink, "w", muxer, {"flush_packets": "1"})
        rates = av.Codec(encoder, "w").audio_rates or [rate]
        nearest = min(rates, key=lambda each: (each < rate, abs(each - rate)))
        stream = self._file.add_stream(encoder, rate=nearest, layout="mono")
        assert isinstance(stream, av.AudioStream)
        stream.bit_rate = _BIT_RATE
        self._stream, self._rate, self._samples = stream, rate, 0
        self._file.start_encoding()

    def add(self, pcm: bytes, *, last: bool) -> bytes:
        if pcm:
            frame = mono_frame(np.frombuffer(pcm, "<i2"), self._rate, "s16")
            frame.pts, self._samples = self._samples, self._samples + frame.samples
            self._file.mux(self._stream.encode(frame))
        if last:
            self._file.mux(self._stream.encode(None))
            self._file.close()
        if isinstance(self._sink, UnseekableFile):
            return self._sink.drain()
        return self._sink.getvalue() if last else b""
