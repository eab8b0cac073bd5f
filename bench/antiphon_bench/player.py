"""Simulates a loudspeaker with no buffer."""

import numpy as np

from antiphon_client.internal.files import BYTES_A_SECOND, RATE

_AUDIBLE = 328  # 1% of full scale
_STALL_SECONDS = 0.02  # a real player's smallest buffer hides less


class Player:
    def __init__(self) -> None:
        self.runs_dry = 0.0
        self.first_audible: float | None = None
        self.stalls: list[float] = []

    def play(self, pcm: bytes, now: float) -> None:
        start = max(self.runs_dry, now)
        if self.first_audible is None:
            samples = np.frombuffer(pcm, "<i2", len(pcm) // 2).astype(np.int32)
            if len(loud := np.flatnonzero(np.abs(samples) > _AUDIBLE)):
                self.first_audible = start + int(loud[0]) / RATE
        elif now - self.runs_dry > _STALL_SECONDS:
            self.stalls.append(now - self.runs_dry)
        self.runs_dry = start + len(pcm) / BYTES_A_SECOND
