"""Reads a server's events, less whatever a newer server has added to them."""

import re
from typing import Any

import msgspec

from antiphon_protocol.server_events import ServerEvent

_events: msgspec.json.Decoder[ServerEvent] = msgspec.json.Decoder(ServerEvent)
_UNKNOWN = re.compile(r"Invalid (?:enum )?value .* - at `\$(.*)`")


def known_event(data: str | bytes) -> ServerEvent | None:
    """Decodes an event. What is unknown is left out of its list, or else the result is None."""
    while True:
        try:
            return _events.decode(data)
        except msgspec.ValidationError as error:
            if not (unknown := _UNKNOWN.fullmatch(str(error))):
                raise
        if "]" not in unknown[1]:
            return None
        *steps, index = re.findall(r"\w+", unknown[1].rpartition("]")[0])
        holder: Any = (whole := msgspec.json.decode(data))
        for step in steps:
            holder = holder[int(step) if isinstance(holder, list) else step]
        del holder[int(index)]
        data = msgspec.json.encode(whole)
