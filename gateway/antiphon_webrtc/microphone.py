"""Turns a peer's Opus packets into samples, in order, and conceals those that are lost.

Turns are found on the audio's own clock, so nothing needs a steady pace. A packet that is in order
passes at once, and only one that follows a gap waits. aiortc's own buffer would hold every packet
for 60 ms, and would leave a lost one out.
"""

import asyncio
import time
from collections.abc import Callable

import av
from aiortc.rtp import RtpPacket

from antiphon_protocol import limits
from antiphon_protocol.token_bucket import TokenBucket
from antiphon_protocol.webrtc_link import FORMAT

_RATE = 48_000  # of Opus's timestamps
_WAIT_SECONDS = 0.1  # for a packet that a later one has overtaken
_WINDOW = 500  # a sequence number further off than this is of a new stream
_MOST_CONCEALED = _RATE // 8  # of a gap; the rest is silence
_LONGEST_GAP = _RATE


class Microphone:
    def __init__(self, on_sound: Callable[[bytes], None]) -> None:
        self._on_sound = on_sound
        self._decoder = av.CodecContext.create("libopus", "r")
        self._decoder.format, self._decoder.layout, self._decoder.sample_rate = "s16", "mono", _RATE
        self._resampler = av.AudioResampler("s16", "mono", FORMAT.hertz)
        self._held: dict[int, tuple[RtpPacket, float]] = {}  # by number, with the time of arrival
        self._next: int | None = None
        self._timestamp: int | None = None  # at which the sound so far ends
        self._lost_packet = b""
        self._timer: asyncio.TimerHandle | None = None
        # A few bytes can stand for 120 ms, so the rate of packets does not bound the sound.
        self._seconds = TokenBucket(limits.PEER_AUDIO_SPEED, 5 * limits.PEER_AUDIO_SPEED)

    async def receive(self, packet: RtpPacket, arrival_time_ms: int) -> None:
        number = packet.sequence_number
        if self._next is None or _WINDOW < self._ahead(number) < 0x10000 - _WINDOW:
            self._held, self._next, self._timestamp = {}, number, None
        if self._ahead(number) <= _WINDOW:
            self._held.setdefault(number, (packet, time.monotonic()))
            self._release()

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _ahead(self, number: int) -> int:
        return (number - (self._next or 0)) % 0x10000

    def _release(self) -> None:
        self.stop()
        while self._held:
            if self._next not in self._held:
                _, oldest = next(iter(self._held.values()))
                if (left := oldest + _WAIT_SECONDS - time.monotonic()) > 0:
                    self._timer = asyncio.get_running_loop().call_later(left, self._release)
                    return
                self._next = min(self._held, key=self._ahead)
            packet, _ = self._held.pop(self._next)
            self._next = (self._next + 1) % 0x10000
            if packet.payload and not self._seconds.wait(time.monotonic()):
                self._play(packet)

    def _play(self, packet: RtpPacket) -> None:
        gap = 0 if self._timestamp is None else (packet.timestamp - self._timestamp) % 2**32
        frames = self._fill(min(gap, _LONGEST_GAP)) if gap < 2**31 else []
        own = self._decode(packet.payload)
        # libopus takes a packet with only its first byte for a lost frame of that kind.
        self._lost_packet = bytes([packet.payload[0] & 0xFC])
        self._timestamp = packet.timestamp + sum(frame.samples for frame in own)
        converted = (each for frame in frames + own for each in self._resampler.resample(frame))
        if data := b"".join(bytes(f.planes[0])[: f.samples * FORMAT.width] for f in converted):
            self._seconds.spend(FORMAT.seconds(len(data)))
            self._on_sound(data)

    def _fill(self, samples: int) -> list[av.AudioFrame]:
        frames, done = list[av.AudioFrame](), 0
        while done < min(samples, _MOST_CONCEALED) and (more := self._decode(self._lost_packet)):
            frames += more
            done += sum(frame.samples for frame in more)
        if done < samples:
            frames.append(silence := av.AudioFrame("s16", "mono", samples - done))
            silence.planes[0].update(bytes(silence.planes[0].buffer_size))
            silence.sample_rate = _RATE
        return frames

    def _decode(self, payload: bytes) -> list[av.AudioFrame]:
        try:
            return self._decoder.decode(av.Packet(payload))
        except av.FFmpegError:
            return []  # the next packet's timestamp shows the gap
