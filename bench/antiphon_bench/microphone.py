"""Simulates a microphone that never stops: it sends silence when there is nothing to say."""

import itertools
import time

from antiphon_bench.speech import Utterance
from antiphon_bench.wire import Wire
from antiphon_client.internal.files import BYTES_A_SECOND
from antiphon_client.internal.pacing import PIECE_BYTES, PIECE_SECONDS, paced


class Microphone:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._to_say = bytearray()
        self._next_sample_at = time.monotonic()

    async def run(self) -> None:
        # A piece is sent when its last sample has been spoken.
        first = self._next_sample_at + PIECE_SECONDS
        async for _ in paced(itertools.count(), PIECE_SECONDS, first):
            piece = self._to_say[:PIECE_BYTES].ljust(PIECE_BYTES, b"\0")
            del self._to_say[:PIECE_BYTES]
            self._next_sample_at += PIECE_SECONDS
            await self._wire.send("input_audio_buffer.append", audio=piece)

    def say(self, utterance: Utterance) -> tuple[float, float]:
        """Queues an utterance, and returns when its first and last samples are to be spoken."""
        start = self._next_sample_at + len(self._to_say) / BYTES_A_SECOND + utterance.onset
        self._to_say += utterance.pcm
        return start, start + utterance.seconds
