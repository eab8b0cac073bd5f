"""A parrot with separate eyes, which name a picture's colour."""

import dataclasses

from antiphon_engine.context import pictures_in
from antiphon_engine.interfaces import UNCONSTRAINED, PromptRead, Token
from tests.support.parrot import PARROT, Parrot

WITH_EYES = PARROT | {"ANTIPHON_TEST_LOADER": f"{__name__}:load_all"}


def load_all(options, scheduler):
    return dataclasses.replace(Blind(scheduler).models(), vision=Eyes(scheduler)), None


class Blind(Parrot):
    sees = False

    async def generate(self, messages, max_tokens, control, decode_options=UNCONSTRAINED):
        assert not pictures_in(messages)
        async for each in super().generate(messages, max_tokens, control, decode_options):
            yield each


class Eyes(Parrot):
    async def generate(self, messages, max_tokens, control, decode_options=None):
        pixel = pictures_in(messages)[-1].image.getpixel((0, 0))
        yield PromptRead(1)
        yield Token(("Red", "Green", "Blue")[pixel.index(max(pixel))])
