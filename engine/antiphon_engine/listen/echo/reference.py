"""Keeps the sound that the client has been sent, placed on the microphone's clock."""

from collections import deque

from antiphon_engine.interfaces import HEARING_RATE
from antiphon_engine.listen.segmenter import AudioRingBuffer
from antiphon_engine.media.pcm import Resampler, from_bytes
from antiphon_engine.util import Floats
from antiphon_protocol import limits
from antiphon_protocol.audio import AudioFormat

KEPT = 4 * HEARING_RATE


class Reference:
    """A reply comes faster than it plays, so it is decoded only as the microphone reaches it."""

    def __init__(self) -> None:
        self._audio = AudioRingBuffer(KEPT)
        self._queued: deque[tuple[AudioFormat, bytes]] = deque()
        self._queued_seconds = 0.0
        self._resampler = Resampler(HEARING_RATE, HEARING_RATE)
        self.began: int | None = None  # where the latest unbroken stretch of it did

    @property
    def end(self) -> int:
        return self._audio.end + round(self._queued_seconds * HEARING_RATE)

    def add(self, data: bytes, format: AudioFormat, start: int | None) -> None:
        """Queues sound. With a `start`, it takes the place of whatever was to play from there."""
        if start is not None:
            self._decode(start)
            self._queued.clear()
            self._audio.move_end(start)
            self.began, self._queued_seconds = start, 0.0
        size = format.hertz * format.width  # a longer piece would push out what is still needed
        for at in range(0, len(data), size):
            if self._queued_seconds < limits.ECHO_REFERENCE_SECONDS:
                self._queued.append((format, piece := data[at : at + size]))
                self._queued_seconds += format.seconds(len(piece))

    def read(self, start: int, end: int) -> Floats:
        self._decode(end)
        return self._audio.read_padded(start, end)

    def _decode(self, until: int) -> None:
        while self._queued and self._audio.end < until:
            format, data = self._queued.popleft()
            self._queued_seconds -= format.seconds(len(data))
            if format.hertz != self._resampler.source_rate:
                self._resampler = Resampler(format.hertz, HEARING_RATE)
            self._audio.append(self._resampler.convert(from_bytes(data, format.type)))
