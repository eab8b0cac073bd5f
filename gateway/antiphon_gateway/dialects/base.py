"""Defines what a dialect does for a call: it translates events, and says how a socket opens."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import msgspec

from antiphon_gateway.conversation.input.events import Input, Unreadable
from antiphon_gateway.conversation.state.outbox import Output
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.state.settings import new_session, updated
from antiphon_gateway.engines.pool import Need
from antiphon_gateway.parsing import UNREADABLE, Json, TooManyValues, check_values
from antiphon_protocol import limits
from antiphon_protocol import server_events as server
from antiphon_protocol.client_events import ConnectionEvent
from antiphon_protocol.errors import ErrorCode, RequestError, explain
from antiphon_protocol.session import Session

NORMAL, REFUSED, INTERNAL_ERROR, RESTARTING, TRY_LATER = 1000, 1008, 1011, 1012, 1013  # close codes
YES, NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")  # in a query string
ATTACHED = "attached"  # an event's key for bytes that follow it in a binary frame
BAD_MESSAGE = (RequestError, *UNREADABLE)  # what reading a message may raise

Decoded = Input | ConnectionEvent


class Dialect(ABC):
    """A dialect translates one session's events. A subclass must supply `_read` and `encode`."""

    name: str | None = None  # the client's own for the session
    converses = True  # else the session only watches, or makes video
    only_watches = False  # it takes no sound, and so no place among the engine's calls
    binary = False  # media is sent in binary frames
    refuses_by_http = False  # else a refused client gets a socket, an error event and a close code
    opening_event: str | None = None  # taken as sent, if no first event is awaited
    idle_seconds: float | None = None  # after which a session with no input expires
    idle_code = ErrorCode.SESSION_EXPIRED
    is_over = False  # the last event has been encoded

    # Opening a session

    def subprotocol(self, offered: Collection[str]) -> str | None:
        return None

    def awaits_first_event(self, query: Mapping[str, str]) -> bool:
        """Returns whether the client's first event is to open the session, or resume one."""
        return False

    def check_name(self, in_use: Iterable[str | None]) -> None:  # noqa: B027
        """Raises if the session may not have its name, given those of its key's other calls."""

    def initial(self, model: str | None, patch: Json) -> Session:
        return updated(new_session(model), patch)

    def policy(self, servers: Policy) -> Policy:
        servers = replace(servers, hears=not self.only_watches)
        return servers if self.converses else replace(servers, converses=False, may_delegate=False)

    def need(self, settings: Session) -> Need:
        sees = self.only_watches or bool(settings.watch)
        return Need(talks=True, sees=sees, model=settings.model, is_call=not self.only_watches)

    # Translating

    def decode(self, message: str | bytes) -> list[Decoded]:
        """Returns a message's events. A bad message becomes one `Unreadable`, and never raises."""
        try:
            check_values(message)
            return self._read(message)
        except BAD_MESSAGE as error:
            return [unreadable(message, error)]

    @abstractmethod
    def _read(self, message: str | bytes) -> list[Decoded]: ...

    @abstractmethod
    def encode(self, output: Output) -> list[Json]: ...

    def serialise(self, event: Json) -> bytes:
        return msgspec.json.encode(event)

    # Closing

    def close_code(self, refusal: RequestError) -> int:
        """Returns the close code for a socket that is refused a session."""
        is_busy = refusal.code in (ErrorCode.SERVER_FULL, ErrorCode.RATE_LIMITED)
        return TRY_LATER if is_busy else REFUSED

    def farewell(self, session_id: str, idle_seconds: float) -> server.ServerEvent:
        """Returns the last event of a session that has expired."""
        message = f"No event came for {idle_seconds:g} seconds, so the session is closed."
        return server.Error(server.ErrorDetail(code=self.idle_code, message=message))


class _Named(msgspec.Struct):
    event_id: str | None = None


def unreadable(message: str | bytes, error: Exception) -> Unreadable:
    """Returns the input that stands for a message whose reading raised one of `BAD_MESSAGE`."""
    match error:
        case TooManyValues() if len(message) > 4 * limits.MIB:
            # Even to skip millions of values, in search of the id, would hold up other calls.
            return Unreadable(error, event_id=None)
        case RequestError():
            return Unreadable(error, event_id=_event_id(message))
        case msgspec.ValidationError():
            return Unreadable(explain(error), event_id=_event_id(message))
        case RecursionError():
            cause = "The message is nested too deeply."
        case _:
            cause = f"The message is not valid JSON ({error})."
    return Unreadable(RequestError(ErrorCode.INVALID_JSON, cause), event_id=None)


def check_size(message: str | bytes, most: int, why: str = "") -> None:
    if len(message.encode() if isinstance(message, str) else message) > most:
        raise RequestError(ErrorCode.TOO_LARGE, f"The message is over {most} bytes{why}.")


def _event_id(message: str | bytes) -> str | None:
    try:
        event_id = msgspec.json.decode(message, type=_Named).event_id
        return event_id[: limits.LABEL_CHARS] if event_id else None
    except UNREADABLE:
        return None
