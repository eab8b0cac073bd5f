"""Ends a reply before the first of a client's stop sequences."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from antiphon_engine.interfaces import Token
from antiphon_engine.tools.writing import Output
from antiphon_engine.util import partial_mark


async def until_stop(
    outputs: AsyncGenerator[Output], stops: Sequence[str]
) -> AsyncGenerator[Output]:
    """Each token waits for the next if it may have begun a stop, so that the count stays right."""
    held: Token | None = None
    async with aclosing(outputs):
        async for output in outputs:
            if not isinstance(output, Token):
                yield output
                continue
            if held:
                yield Token("")
            text, held = (held.text if held else "") + output.text, None
            if found := [at for stop in stops if (at := text.find(stop)) >= 0]:
                yield Token(text[: min(found)])
                return
            if partial_mark(text, stops):
                held = Token(text, output.cut_short)
            else:
                yield Token(text, output.cut_short)
    if held:
        yield held
