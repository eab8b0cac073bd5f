"""Plays replies to a peer in real time, as Opus, and reports how far it has got."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

import av
from aiortc import MediaStreamTrack

from antiphon_protocol.webrtc_link import FORMAT

State = Literal["playing", "finished", "dropped"]

_FRAMES_A_SECOND = 50
_SAMPLES = FORMAT.hertz // _FRAMES_A_SECOND
_FRAME_BYTES = _SAMPLES * FORMAT.width
_TIME_BASE = Fraction(1, FORMAT.hertz)
_TAIL_FRAMES = 5  # of silence, which bring the last sound out of the encoder
_MOST_LATE_SECONDS = 1.0  # less is made up, so that the gateway's clock for playback stays true


@dataclass
class _Reply:
    unplayed: bytearray = field(default_factory=bytearray)
    played: int = 0
    is_whole: bool = False


class Speaker(MediaStreamTrack):
    """It sends silence between replies, so that the peer's jitter buffer is always settled."""

    kind = "audio"

    def __init__(self, on_played: Callable[[str, int, State], None]) -> None:
        super().__init__()
        self._on_played = on_played
        self._replies: dict[str, _Reply] = {}
        self._encoder = encoder = av.CodecContext.create("libopus", "w")
        encoder.format, encoder.layout, encoder.sample_rate = "s16", "mono", FORMAT.hertz
        encoder.bit_rate, encoder.time_base = 40_000, _TIME_BASE
        encoder.options = {
            "application": "voip",
            "compression_level": "3",
            "fec": "1",
            "packet_loss": "5",
        }
        self._frames = self._encoded = self._quiet_frames = 0
        self._last = b""
        self._due = 0.0

    def play(self, reply: str, data: bytes) -> None:
        self._replies.setdefault(reply, _Reply()).unplayed += data

    def end(self, reply: str) -> None:
        if reply in self._replies:
            self._replies[reply].is_whole = True

    def drop(self, reply: str) -> None:
        if dropped := self._replies.pop(reply, None):
            self._on_played(reply, dropped.played, "dropped")

    async def recv(self) -> "av.Packet[Any]":
        if (now := time.monotonic()) > self._due + _MOST_LATE_SECONDS:
            self._due = now
        await asyncio.sleep(self._due - now)
        self._due += 1 / _FRAMES_A_SECOND
        sound = self._next_sound()
        self._quiet_frames = 0 if sound else self._quiet_frames + 1
        if self._quiet_frames <= _TAIL_FRAMES:  # later silence repeats the last packet
            self._last = self._encode(sound.ljust(_FRAME_BYTES, b"\0"))
        packet = av.Packet(self._last)
        packet.pts, packet.time_base = self._frames * _SAMPLES, _TIME_BASE
        self._frames += 1
        return packet

    def _next_sound(self) -> bytes:
        for name, reply in list(self._replies.items()):
            if len(reply.unplayed) < _FRAME_BYTES and not reply.is_whole:
                break
            if sound := bytes(reply.unplayed[:_FRAME_BYTES]):
                if reply.played % (_FRAME_BYTES * _FRAMES_A_SECOND) == 0:
                    self._on_played(name, reply.played, "playing")
                del reply.unplayed[:_FRAME_BYTES]
                reply.played += len(sound)
                return sound
            self._on_played(name, self._replies.pop(name).played, "finished")
        return b""

    def _encode(self, sound: bytes) -> bytes:
        frame = av.AudioFrame("s16", "mono", _SAMPLES)
        frame.planes[0].update(sound)
        frame.sample_rate, frame.pts = FORMAT.hertz, self._encoded * _SAMPLES
        self._encoded += 1
        (packet,) = self._encoder.encode(frame)
        return bytes(packet)
