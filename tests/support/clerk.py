"""A parrot that calls tools, for tests of an agent's words and calls.

It calls each `name{arguments}` in the last message or output, and otherwise says that output.
"""

import asyncio
import contextlib
import re

import numpy as np

from antiphon_engine.interfaces import FunctionCall, PromptRead, Sound, Token
from antiphon_engine.scheduling.pauses import resumed
from antiphon_protocol.decoding import GREEDY
from antiphon_protocol.link import ToolUse
from tests.support.parrot import PARROT, Painter, Parrot

CLERK = PARROT | {"ANTIPHON_TEST_LOADER": f"{__name__}:load_all"}


def load_all(options, scheduler):
    return Clerk(scheduler).models(), Painter() if options.diffusion else None


class Clerk(Parrot):
    takes_tools, greedy_if_allowed = True, GREEDY

    def __init__(self, scheduler):
        super().__init__(scheduler)
        self._meeting = asyncio.Barrier(2)

    async def generate(self, messages, max_tokens, control, decode_options=None):
        match messages[-1].role, messages[-1].parts[-1]:
            case ("system", _) | (_, "Recite."):
                words = messages[0].parts[0]
            case _, "What did you say?":
                words = messages[-2].parts[0]
            case _, "Say nothing.":
                words = ""
            case _, "Fail.":
                raise RuntimeError("It was told to fail.")
            case _, "Think.":
                await asyncio.sleep(0.2)
                words = "Done."
            case _, "Meet.":
                words = await self._meet()
            case _, ToolUse(output=output):
                words = output
            case _:
                async for each in super().generate(messages, max_tokens, control, decode_options):
                    yield each
                return
        yield PromptRead(1)
        for word in words.split():
            yield Token(f" {word}")

    async def speak(self, phrase, speed, control):
        """It hums, since Opus would take the parrot's steady level out."""
        await resumed(control, self._scheduler)
        seconds = 0.3 * len(phrase.split())
        turns = np.arange(int(seconds * self.rate)) * 700 / self.rate
        yield Sound((0.2 * np.sin(2 * np.pi * turns)).astype(np.float32), seconds)

    async def _meet(self):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._meeting.wait(), 1)
            return "Together."
        return "Alone."

    async def score_choice(self, messages, yes, no, control):
        """Without this, the engine would not take it for a model that makes its own calls."""
        return 0.0

    async def call(self, messages, toolbox, max_tokens, control, decoding):
        last = messages[-1].parts[-1]
        calls = re.findall(r"(\w+)(\{.*?\})", last.output if isinstance(last, ToolUse) else last)
        if not calls:
            async for each in self.generate(messages, max_tokens, control):
                yield each
        for name, arguments in calls:
            yield FunctionCall(name, arguments)
