"""Implements OpenAI's GA dialect, whose events are the conversation's own.

The beta and duplex dialects are written as changes to it.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec

from antiphon_gateway.conversation.state.outbox import Notice, Output
from antiphon_gateway.dialects.base import BAD_MESSAGE, YES, Decoded, Dialect, unreadable
from antiphon_gateway.parsing import UNREADABLE, Json, bare_base64, check_values
from antiphon_protocol import frames
from antiphon_protocol.client_events import ClientEvent
from antiphon_protocol.errors import RequestError

_events: msgspec.json.Decoder[ClientEvent] = msgspec.json.Decoder(ClientEvent)
_TRANSCRIPTION_FIELDS = ("id", "type", "include", "resumable")


class _Typed(msgspec.Struct):
    type: str


class Ga(Dialect):
    refuses_by_http = True

    def __init__(self, *, binary: bool = False) -> None:
        self.binary = binary

    def subprotocol(self, offered: Collection[str]) -> str | None:
        usual = "realtime" if "realtime" in offered else None
        return frames.SUBPROTOCOL if self.binary else usual

    def awaits_first_event(self, query: Mapping[str, str]) -> bool:
        return query.get("resume", "").lower() in YES

    def decode(self, message: str | bytes) -> list[Decoded]:
        message, media = frames.split(message) if self.binary else (message, None)
        try:
            check_values(message)
            try:
                events = self._read(message)
            except (msgspec.ValidationError, RequestError) as error:
                # Only a message that has failed is tidied, so a plain append pays nothing for it.
                if "Invalid base64" not in str(error):
                    raise
                events = self._read(_with_bare_audio(message))
            return [frames.joined(event, media) for event in events]
        except BAD_MESSAGE as error:
            return [unreadable(message, error)]

    def encode(self, output: Output) -> list[Json]:
        if isinstance(output, Notice):
            return []
        event: Json = msgspec.to_builtins(output, builtin_types=[bytes])
        if "session" in event:
            event["session"] = self.describe(event["session"])
        return [event]

    def serialise(self, event: Json) -> bytes:
        return frames.pack(event) if self.binary else msgspec.json.encode(event)

    def describe(self, session: Json) -> Json:
        """Returns a session's settings, as a client sees them."""
        if session["type"] == "realtime":
            return {name: value for name, value in session.items() if name != "extras"}
        shown = {name: session[name] for name in _TRANSCRIPTION_FIELDS if name in session}
        audio = {"input": session["audio"]["input"]}
        return shown | {"object": "realtime.transcription_session", "audio": audio}

    def _read(self, message: str | bytes) -> list[Decoded]:
        return [_events.decode(message)]


def parts_in(event: Json) -> Iterator[Json]:
    """Yields the content of every item in an event, which may be of any shape."""
    items = [event.get("item")]
    for response in _objects([event.get("response")]):
        items += [*_objects(response.get("input")), *_objects(response.get("output"))]
    for item in _objects(items):
        yield from _objects(item.get("content"))


def _objects(values: Any) -> list[Json]:
    return [each for each in values if isinstance(each, dict)] if isinstance(values, list) else []


def _with_bare_audio(message: str | bytes) -> bytes:
    event = msgspec.json.decode(message, type=Json)
    # The duplex dialect may wrap an event in a `payload`, and call its audio a `delta`.
    for each in _objects([event, event.get("payload")]):
        for holder, name in itertools.product([each, *parts_in(each)], ("audio", "delta")):
            if isinstance(holder.get(name), str):
                holder[name] = bare_base64(holder[name])
    return msgspec.json.encode(event)


def type_of(message: str | bytes) -> str | None:
    try:
        return msgspec.json.decode(message, type=_Typed).type
    except UNREADABLE:
        return None
