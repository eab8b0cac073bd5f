"""Keeps the session's audio clock, and the latest audio, which a new engine may have to hear.

Both outlive an engine, whose own clock starts at zero.
"""

from collections import deque
from dataclasses import dataclass

from antiphon_protocol import limits
from antiphon_protocol.audio import AudioFormat

_LEAD_IN_MS = 2_000  # speech is reported a little after it begins
_PIECE_BYTES = 16_384  # small appends are joined, so that their number is bounded too


@dataclass
class _Piece:
    start_ms: float
    format: AudioFormat
    data: bytearray

    @property
    def end_ms(self) -> float:
        return self.start_ms + self.format.seconds(len(self.data)) * 1000

    def offset(self, ms: float) -> int:
        return max(0, round((ms - self.start_ms) * self.format.hertz / 1000)) * self.format.width


class AudioReplayBuffer:
    def __init__(self) -> None:
        self._format = AudioFormat()
        self._part_sample = b""
        self._ms = 0.0
        self._pieces: deque[_Piece] = deque()
        self._bytes = 0

    @property
    def ms(self) -> int:
        return round(self._ms)

    @property
    def start_ms(self) -> int:
        """Gives the time of the oldest audio that is still kept."""
        return round(self._pieces[0].start_ms) if self._pieces else self.ms

    def record(self, data: bytes, format: AudioFormat) -> bytes:
        """Returns the whole samples so far, so that a new engine never starts in mid-sample."""
        if format == self._format:
            data = self._part_sample + data
        whole = len(data) - len(data) % format.width
        self._format, self._part_sample, data = format, data[whole:], data[:whole]
        last = self._pieces[-1] if self._pieces else None
        if last and last.format == format and len(last.data) < _PIECE_BYTES:
            last.data += data
        elif data:
            self._pieces.append(_Piece(self._ms, format, bytearray(data)))
        self._ms += format.seconds(whole) * 1000
        self._bytes += whole
        while self._bytes > limits.KEPT_SPEECH_BYTES or len(self._pieces) > limits.KEPT_SPEECH_RUNS:
            self._drop_oldest()
        return data

    def forget_heard(self, unread_bytes: int, needed_from_ms: int | None) -> None:
        """Drops the audio that the engine has read, unless a turn still needs it."""
        size, keep_from = 0, self._ms
        for piece in reversed(self._pieces):
            if size >= unread_bytes:
                break
            size, keep_from = size + len(piece.data), piece.start_ms
        keep_from -= _LEAD_IN_MS
        if needed_from_ms is not None:
            keep_from = min(keep_from, needed_from_ms)
        while self._pieces and self._pieces[0].end_ms < keep_from:
            self._drop_oldest()

    def forget(self) -> None:
        self._pieces.clear()
        self._bytes = 0

    def between(self, start_ms: int, end_ms: int | None = None) -> list[tuple[AudioFormat, bytes]]:
        cuts = (
            (p.format, p.data[p.offset(start_ms) : None if end_ms is None else p.offset(end_ms)])
            for p in self._pieces
        )
        return [(format, bytes(data)) for format, data in cuts if data]

    def _drop_oldest(self) -> None:
        self._bytes -= len(self._pieces.popleft().data)
