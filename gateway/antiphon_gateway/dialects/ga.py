"""OpenAI's GA dialect, which is the conversation's own. The others are written as changes to it."""

import itertools
from collections.abc import Iterator
from typing import Any

import msgspec

from antiphon_gateway.conversation.input.events import Input, Unreadable
from antiphon_gateway.conversation.state.outbox import Notice, Output
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.state.settings import new_session, updated
from antiphon_gateway.dialects.base import REFUSED, TRY_LATER
from antiphon_gateway.parsing import UNREADABLE, Json, bare_base64, check_values
from antiphon_protocol import frames, limits
from antiphon_protocol import server_events as server
from antiphon_protocol.client_events import ClientEvent, ConnectionEvent
from antiphon_protocol.errors import ErrorCode, RequestError, explain
from antiphon_protocol.session import Session

ATTACHED = "attached"  # an event's key for bytes that follow it in a binary frame
Decoded = Input | ConnectionEvent

_events: msgspec.json.Decoder[ClientEvent] = msgspec.json.Decoder(ClientEvent)
_TRANSCRIPTION_FIELDS = ("id", "type", "include", "resumable")


class _Typed(msgspec.Struct):
    type: str


class _Named(msgspec.Struct):
    event_id: str | None = None


class Ga:
    """An instance serves one session."""

    idle_seconds: float | None = None  # after which a session with no input expires
    idle_code = ErrorCode.SESSION_EXPIRED
    is_over = False  # the last event has been encoded
    binary = False  # media is sent in binary frames

    def initial(self, model: str | None, patch: Json) -> Session:
        return updated(new_session(model), patch)

    def policy(self, servers: Policy) -> Policy:
        return servers

    def close_code(self, refusal: RequestError) -> int:
        """For a socket that is refused a session."""
        is_busy = refusal.code in (ErrorCode.SERVER_FULL, ErrorCode.RATE_LIMITED)
        return TRY_LATER if is_busy else REFUSED

    def farewell(self, session_id: str, idle_seconds: float) -> server.ServerEvent:
        """For a session that has expired."""
        message = f"No event came for {idle_seconds:g} seconds, so the session is closed."
        return server.Error(server.ErrorDetail(code=self.idle_code, message=message))

    def decode(self, message: str | bytes) -> list[Decoded]:
        message, media = frames.split(message) if self.binary else (message, None)
        try:
            check_values(message)
        except RequestError as error:  # even to skip millions of values would hold up other calls
            is_short = len(message) <= 4 * limits.MIB
            return [Unreadable(error, event_id=_event_id(message) if is_short else None)]
        try:
            try:
                events = self._read(message)
            except (msgspec.ValidationError, RequestError) as error:
                # Only a message that has failed is tidied, so a plain append pays nothing for it.
                if "Invalid base64" not in str(error):
                    raise
                events = self._read(_with_bare_audio(message))
            return [frames.joined(event, media) for event in events]
        except RequestError as error:
            return [Unreadable(error, event_id=_event_id(message))]
        except msgspec.ValidationError as error:
            return [Unreadable(explain(error), event_id=_event_id(message))]
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            cause = f"The message is not valid JSON ({error})."
        except RecursionError:
            cause = "The message is nested too deeply."
        return [Unreadable(RequestError(ErrorCode.INVALID_JSON, cause), event_id=None)]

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
        """A session's settings, as a client sees them."""
        if session["type"] == "realtime":
            return {name: value for name, value in session.items() if name != "extras"}
        shown = {name: session[name] for name in _TRANSCRIPTION_FIELDS if name in session}
        audio = {"input": session["audio"]["input"]}
        return shown | {"object": "realtime.transcription_session", "audio": audio}

    def _read(self, message: str | bytes) -> list[Decoded]:
        return [_events.decode(message)]


def parts_in(event: Json) -> Iterator[Json]:
    """The content of every item in an event, which may be of any shape."""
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


def _event_id(message: str | bytes) -> str | None:
    try:
        event_id = msgspec.json.decode(message, type=_Named).event_id
        return event_id[: limits.LABEL_CHARS] if event_id else None
    except UNREADABLE:
        return None
