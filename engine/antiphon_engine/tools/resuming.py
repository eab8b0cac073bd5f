"""Writes the rest of a reply whose start has been heard."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from antiphon_engine.interfaces import DecodeOptions, Output, PromptMessage, Token
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.tools.caller import ToolCaller
from antiphon_engine.tools.served import ServedCaller
from antiphon_engine.tools.trained import TrainedCaller
from antiphon_engine.util import shared_prefix
from antiphon_protocol import link

_SENTENCES = re.compile(r".*[.!?。！？](?=\s)|", re.DOTALL)


def rest_of_reply(
    caller: ToolCaller,
    messages: Sequence[PromptMessage],
    request: link.Request,
    control: JobControl,
) -> AsyncGenerator[Output]:
    toolbox, most, decoding = request.toolbox, request.max_tokens, request.decoding
    # Another server cannot go on from given words, and a call after them would be spoken as text.
    if isinstance(caller, ServedCaller) or (toolbox and isinstance(caller, TrainedCaller)):
        return without_said(
            caller.generate(messages, toolbox, most, control, decoding), request.said
        )
    options = DecodeOptions(opening=request.said, decoding=decoding)
    return caller.chat.generate(caller.context(messages, toolbox), most, control, options)


async def without_said(outputs: AsyncGenerator[Output], said: str) -> AsyncGenerator[Output]:
    """Leaves out what a reply says again. If it takes another course, that sentence is kept."""
    text, is_new = "", False
    async with aclosing(outputs):
        async for output in outputs:
            if is_new or not isinstance(output, Token):
                yield output
                continue
            text = (text + output.text).lstrip()
            same = start = shared_prefix(text, said)
            is_new = same == len(said) or same < len(text)
            if same < len(said) and (whole := _SENTENCES.match(text[:same])):
                start = whole.end()
            yield Token(text[start:] if is_new else "", output.cut_short)
