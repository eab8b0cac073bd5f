"""Models that cost nothing, for real engine processes that must start in a moment.

The reply is all that the user has said. Some words in the last message change what it does.
"""

import asyncio
import os
import time
from pathlib import Path

import numpy as np
from PIL import Image

from antiphon_engine.backends.tts.voices import Voices
from antiphon_engine.interfaces import Heard, Models, PromptRead, Sound, Token, Verdict
from antiphon_protocol.errors import CommandError
from antiphon_protocol.link import DiffusionInfo, GateInfo, VideoInfo
from tests.support.fakes import LoudnessDetector

_PATHS = [str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")]
PARROT = os.environ | {
    "ANTIPHON_TEST_LOADER": f"{__name__}:load_all",
    "PYTHONPATH": os.pathsep.join(filter(None, _PATHS)),
}


def load_all(options, scheduler):
    if options.model == "unloadable":
        raise CommandError("There is no such model.")
    return Parrot(scheduler).models(), Painter() if options.diffusion else None


def tone(seconds):
    """What the parrot takes for speech."""
    return (np.sin(np.arange(int(seconds * 24_000)) / 9) * 9_000).astype("<i2").tobytes()


_STOPS = ("Stop watching", "Never mind")
_ENDS = {
    "People send": {
        _STOPS: "no more alerts",
        ("rings",): "a sound or a smell",
        ("?",): "information",
        ("",): "something to look for",
    },
    "A camera checks": {("",): "present: Is it red? Done"},
    "Which of these": {("",): "everything"},
    "Does each remark": {("Explain", "Why"): "an expert", ("",): "a quick answer"},
    "A painter": {("Thank",): "chat", ("",): "a subject"},
    "On a video call": {
        ("me when", "me know", "me of", *_STOPS): "an alert",
        ("video",): "what happened",
        ("see",): "the scene",
        ("",): "something else",
    },
}


def finished(heading, line):
    """The end of a list of examples' last line, by a few words in it."""
    ends = next(ends for start, ends in _ENDS.items() if heading.startswith(start))
    return " " + next(end for signs, end in ends.items() if any(sign in line for sign in signs))


class Parrot:
    sees, history_tokens, rate, languages = True, 100_000, 24_000, ("en",)
    language, region, call_syntax, window = "en", "US", None, None
    translates = False
    info, reads_clips, most_pixels = GateInfo(0.5), False, None

    def __init__(self, scheduler):
        self._scheduler = scheduler

    def models(self):
        second = {name: Parrot(self._scheduler)} if (name := os.getenv("PARROT_VOICE")) else {}
        return Models(LoudnessDetector(), self, self, Voices({"parrot": self, **second}), self)

    def open(self):
        assert not os.path.exists(os.environ.get("PARROT_FAULT", "")), "It was told to fail."
        return self

    async def transcribe(self, segment, control):
        loud = np.count_nonzero(np.abs(segment.audio) > 0.001)
        return Heard(f"A tone of {loud / 16_000:.0f} seconds.")

    async def prefill(self, messages, control, decode_options=None):
        pass

    async def generate(self, messages, max_tokens, control, decode_options=None):
        first = next(iter(messages[0].parts), "") if messages else ""
        if decode_options and decode_options.opening and str(first).startswith(tuple(_ENDS)):
            yield Token(finished(first, decode_options.opening.splitlines()[-1]))
            return
        if str(first).startswith(tuple(_ENDS)):  # the examples come as turns
            yield Token(finished(first, str(messages[-1].parts[-1])))
            return
        parts = [part for each in messages if each.role == "user" for part in each.parts]
        said = [part if isinstance(part, str) else "picture" for part in parts] or [""]
        async for _ in self._scheduler.stream(self._misbehave(said[-1]), control, step_limit=2):
            pass
        yield PromptRead(1)
        for word in " ".join(said).split()[:max_tokens]:
            yield Token(f" {word}")
        for _ in range(40 if "slowly" in said[-1] else 4_000 if "for ever" in said[-1] else 0):
            await asyncio.sleep(0.05)
            yield Token(" La.")

    def _misbehave(self, order):
        if "crash" in order:
            os._exit(139)
        if "hang" in order:
            time.sleep(600)
        yield None

    async def speak(self, phrase, speed, control):
        seconds = 0.3 * len(phrase.split())
        yield Sound(np.full(int(seconds * self.rate), 0.1, np.float32), seconds)

    async def judge(self, brief, views, fresh, memory, control):
        """It looks out for red."""
        red, green, _ = views[-1].pictures[-1].image.getpixel((0, 0))
        return Verdict([[float(red > green + 100)] for _ in brief.questions])


class Painter:
    """With `--diffusion`, everything is drawn grey."""

    info, size = DiffusionInfo("painter", 256 * 256, edits=True, video=VideoInfo(4, 8)), (32, 32)

    async def draw(self, prompt, sampling, picture, mask, control):
        return Image.new("RGB", self.size, "grey")

    def film(self, sampling, picture):
        return self

    async def chunk(self, blend, control):
        await asyncio.sleep(0.005)
        return np.full((4, *self.size, 3), 128, np.uint8)
