"""Reads the sound files that clients upload, and writes compressed ones."""

import io
from collections.abc import Iterator

import av
import numpy as np

from antiphon_engine.media.containers import UnseekableFile, open_inline
from antiphon_engine.media.pcm import Downmixer, mono_frame
from antiphon_engine.util import Floats
from antiphon_protocol import limits, link
from antiphon_protocol.errors import ErrorCode, RequestError

_FORMATS = "wav,w64,mp3,mov,matroska,ogg,flac,aac,aiff,caf,amr,mpeg"
_LEAST_GAP_SECONDS = 0.1  # timestamps may stray by less, with no sound missing
_MOST_FILL_SECONDS = 3  # of silence for a gap, which is enough to end any segment of speech
_CODECS = {  # muxer, encoder
    "mp3": ("mp3", "libmp3lame"),
    "opus": ("ogg", "libopus"),
    "aac": ("adts", "aac"),
    "flac": ("flac", "flac"),
}
_BIT_RATE = 64_000


def decode_sound(data: bytes, rate: int) -> Iterator[Floats]:
    """Yields a file's sound in mono, a second at a time."""
    return (samples for _, samples in decode_on_clock(data, rate))


def decode_on_clock(data: bytes, rate: int) -> Iterator[tuple[int, Floats]]:
    """Yields the same pieces, each with its offset in samples on the file's clock.

    Silence fills a late start or a gap. Of a long one only the beginning is yielded.
    """
    count = 0
    try:
        for at, samples in _placed(data, rate):
            if (count := count + len(samples)) > limits.RECORDING_SECONDS * rate:
                message = f"It is longer than the limit of {limits.RECORDING_SECONDS} seconds."
                raise RequestError(ErrorCode.TOO_LARGE, message)
            yield at, samples
    except av.FFmpegError as error:
        message = f"It is not a whole sound file of a known kind: {error.strerror}."
        raise RequestError(ErrorCode.INVALID_MEDIA, message) from None


def _placed(data: bytes, rate: int) -> Iterator[tuple[int, Floats]]:
    at, mixer = 0, Downmixer(rate)
    for each in _resampled(data, rate):
        if isinstance(each, av.AudioFrame):
            yield at, mixer.mix(each.to_ndarray().reshape(each.samples, -1))
            at += each.samples
        elif (gap := round(each * rate) - at) > 0:
            yield at, np.zeros(min(gap, _MOST_FILL_SECONDS * rate), np.float32)
            at += gap


def _resampled(data: bytes, rate: int) -> Iterator[av.AudioFrame | float]:
    """Yields frames with all their channels, and after a gap the time at which sound resumes."""
    with open_inline(data, _FORMATS) as file:
        if not file.streams.audio:
            raise RequestError(ErrorCode.INVALID_MEDIA, "It has no sound.")
        if not file.streams.audio[0].codec_context:
            raise RequestError(ErrorCode.INVALID_MEDIA, "Its sound's codec is not known.")
        # These two count from zero. The others may begin at any time, as a broadcast does.
        is_from_zero = file.format.name.startswith(("mov", "matroska"))
        origin = 0.0 if is_from_zero else (file.start_time or 0) / av.time_base
        resampler, shape, due = av.AudioResampler(), None, 0.0
        for frame in _decoded(file):
            time = due if frame.time is None else frame.time - origin
            is_late = time - due > _LEAST_GAP_SECONDS
            # Files that were joined end to end may change their rate or channels midway.
            if (
                shape != (shape := (frame.sample_rate, frame.layout.name, frame.format.name))
                or is_late
            ):
                yield from resampler.resample(None)
                resampler = av.AudioResampler("flt", None, rate, frame_size=rate)
            if is_late:
                yield (due := time)
            frame.pts = None
            yield from resampler.resample(frame)
            due += frame.samples / frame.sample_rate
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
