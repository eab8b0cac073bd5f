"""Simulates a microphone that never stops: it sends the room when there is nothing to say."""

import itertools
import time

from antiphon_bench.acoustics import Acoustics, Room, TelephoneLine
from antiphon_bench.speech import Utterance
from antiphon_bench.wire import Wire
from antiphon_client.internal.files import BYTES_A_SECOND, RATE
from antiphon_client.internal.pacing import PIECE_BYTES, PIECE_SECONDS, paced

CLEAN = Acoustics()


class Microphone:
    def __init__(self, wire: Wire, acoustics: Acoustics = CLEAN, seed: int = 0) -> None:
        self._wire, self._to_say = wire, bytearray()
        self.room = Room(acoustics, seed) if acoustics != CLEAN else None
        self.line = TelephoneLine() if acoustics.telephone else None
        self.began = self._next_sample_at = time.monotonic()

    async def run(self) -> None:
        # A piece is sent when its last sample has been spoken.
        first = self._next_sample_at + PIECE_SECONDS
        async for _ in paced(itertools.count(), PIECE_SECONDS, first):
            piece = bytes(self._to_say[:PIECE_BYTES].ljust(PIECE_BYTES, b"\0"))
            del self._to_say[:PIECE_BYTES]
            self._next_sample_at += PIECE_SECONDS
            piece = self.room.hear(piece) if self.room else piece
            audio = self.line.encode(piece) if self.line else piece
            await self._wire.send("input_audio_buffer.append", audio=audio)

    def say(self, utterance: Utterance) -> tuple[float, float]:
        """Queues an utterance, and returns when its first and last samples are to be spoken."""
        start = self._next_sample_at + len(self._to_say) / BYTES_A_SECOND + utterance.onset
        self._to_say += utterance.pcm
        return start, start + utterance.seconds

    def received(self, audio: bytes, now: float) -> bytes:
        """Plays a reply's audio in the room, after any that is waiting. Returns it as PCM."""
        pcm = self.line.decode(audio) if self.line else audio
        if self.room:
            self.room.play(pcm, round((now - self.began) * RATE))
        return pcm

    def stop_playing(self, now: float) -> None:
        if self.room:
            self.room.stop(round((now - self.began) * RATE))
