"""Works out how a reply goes on, once the sound that stopped it has proved to have no words."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from antiphon_gateway.conversation.state.history import Entry
from antiphon_gateway.conversation.state.response_events import ResponseEvents
from antiphon_protocol import link


@dataclass(frozen=True)
class Resumption:
    heard: list[Entry]  # the parts of the reply so far
    script: str | None  # the rest, if it had all been written

    def applied(self, request: link.Request) -> link.Request:
        if self.script is not None:
            return msgspec.structs.replace(request, context=(), script=self.script, toolbox=None)
        said = " ".join(filter(None, (entry.text for entry in self.heard)))
        return msgspec.structs.replace(request, said=said)


def resumption_of(
    reply: ResponseEvents, earlier: Resumption | None, script: str | None, live: Sequence[Entry]
) -> Resumption | None:
    """Returns None if nothing is left to say, or if the conversation has moved on.

    `earlier` and `script` are those of the response that was stopped.
    """
    own = reply.entries
    for entry in reversed(live):
        if entry in reply.follows:
            break
        if entry.text or entry.use or entry.shown:
            return None
    # A call is for the client to answer, and that answer asks for a response of its own.
    if any(entry.use or entry not in live for entry in own):
        return None
    heard = [*(earlier.heard if earlier else ()), *own]
    whole = reply.text if reply.is_whole else script
    if whole is None:
        return Resumption(heard, None)
    rest = whole.strip().removeprefix(own[-1].text if own else "").strip()
    return Resumption(heard, rest) if any(map(str.isalnum, rest)) else None
