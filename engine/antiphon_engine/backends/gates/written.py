"""A model's whole reply, for a gate that must read it before anyone hears it."""

from collections.abc import Sequence
from contextlib import aclosing

from antiphon_engine.interfaces import UNSTEERED, Chat, Message, Steering, Token
from antiphon_engine.scheduling.job_control import Ticket

DESCRIBE = "Describe this image in one short sentence."


async def written(
    chat: Chat,
    messages: Sequence[Message],
    max_tokens: int,
    ticket: Ticket,
    steering: Steering = UNSTEERED,
    until: str | None = None,
) -> str:
    """It ends early with the first `until`, which is left out."""
    text = ""
    async with aclosing(chat.generate(messages, max_tokens, ticket, steering)) as outputs:
        async for output in outputs:
            text += output.text if isinstance(output, Token) else ""
            if until and until in text.lstrip():
                return text.lstrip().partition(until)[0].strip()
    return text.strip()
