"""Models that cost nothing, run through the real scheduler, and record any misuse."""

import random
import threading
import time

import numpy as np

from antiphon_engine.backends.tts.voices import Voices
from antiphon_engine.interfaces import Heard, Models, PromptRead, Sound, Token
from antiphon_engine.scheduling.scheduler import Batched


class LoudnessDetector:
    def open(self):
        return lambda window: float(np.abs(window).max() > 0.05)


class Watch:
    """Sees every step, by the lock of the session that it belongs to."""

    def __init__(self, seed=0):
        self._random, self._mutex = random.Random(seed), threading.Lock()
        self._running = set()
        self.freed, self.faults = set(), []
        self.steps = self.open_generators = self.most_at_once = 0

    def step(self, *locks):
        with self._mutex:
            if self._running & set(locks) or len(set(locks)) < len(locks):
                self.faults.append("two steps of one session overlapped")
            self._running.update(locks)
            self.steps += 1
            self.most_at_once = max(self.most_at_once, len(self._running))
        time.sleep(self._random.random() * 0.002)
        with self._mutex:
            if self.freed & set(locks):
                self.faults.append("a session was freed under a step")
            self._running.difference_update(locks)

    def guard(self, steps, control):
        with self._mutex:
            self.open_generators += 1
        try:
            yield from steps
        finally:
            self.step(control.lock)  # tidying up is under the lock too
            with self._mutex:
                self.open_generators -= 1


class FakeModels:
    """The language model is on one device, and listening and talking are on another."""

    sees, history_tokens, rate, languages = True, 1000, 24_000, ("en",)
    translates = False
    language, region, call_syntax, window = "en", "US", None, None

    def __init__(self, scheduler, watch=None, reply="One two. Three four five. Six."):
        self.scheduler, self.watch, self.reply = scheduler, watch or Watch(), reply
        self.heard = []

    def models(self, detector=None):
        return Models(detector or LoudnessDetector(), self, self, Voices({"fake": self}))

    def open(self):
        return self

    def _stream(self, steps, control, device):
        return self.scheduler.stream(self.watch.guard(steps, control), control, device)

    def _busy(self, control, count):
        for _ in range(count):
            self.watch.step(control.lock)
            yield None

    async def transcribe(self, segment, control):
        async for _ in self._stream(self._busy(control, 3), control, "cpu"):
            pass
        self.heard.append(segment.audio)
        return Heard(f"<{len(segment.audio)}>")

    async def prefill(self, messages, control, decode_options=None):
        async for _ in self._stream(self._busy(control, 5), control, "cuda"):
            pass

    def _decode(self, locks):
        self.watch.step(*locks)
        return locks

    def generate(self, messages, max_tokens, control, decode_options=None):
        def steps():
            yield PromptRead(1)
            for word in self.reply.split():
                if word == "raise":
                    raise RuntimeError("a step failed")
                yield Batched(self._decode, control.lock)
                yield Token(f" {word}")

        return self._stream(steps(), control, "cuda")

    def speak(self, phrase, speed, control):
        def steps():
            yield from self._busy(control, 2)
            yield Sound(np.full(self.rate, 0.1, np.float32), 1.0)

        return self._stream(steps(), control, "cpu")
