"""Holds a conversation over a transport, and bounds the rate of its client's events."""

import time
import typing
from collections.abc import Callable

import msgspec

from antiphon_gateway.conversation.input import events
from antiphon_gateway.conversation.input.events import Unreadable, is_use
from antiphon_gateway.conversation.state.outbox import Output, refusal
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.dialects.base import (
    ATTACHED,
    INTERNAL_ERROR,
    NORMAL,
    TRY_LATER,
    Decoded,
    Dialect,
)
from antiphon_gateway.dialects.ga import type_of
from antiphon_gateway.engines.pool import Need
from antiphon_gateway.realtime.journal import Journal
from antiphon_gateway.realtime.transport import Transport
from antiphon_gateway.runtime.driver import Driver, Services
from antiphon_gateway.web.auth import Credentials
from antiphon_protocol import client_events as client
from antiphon_protocol import limits
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import Session

_UNCOUNTED = {kind.__struct_config__.tag for kind in typing.get_args(client.ConnectionEvent)}


class Call(Driver):
    """A call is a realtime session. If it is resumable, it outlives its transport for a while."""

    def __init__(
        self,
        dialect: Dialect,
        settings: Session,
        policy: Policy,
        credentials: Credentials,
        services: Services,
        on_end: Callable[[], object],
    ) -> None:
        super().__init__(settings, dialect.policy(policy), services, on_end)
        self.dialect, self.credentials, self.owner = dialect, credentials, credentials.owner
        self._rate = _EventRate()
        self._transport: Transport | None = None
        self._journal: Journal | None = None
        self._received = 0  # events, less those about the connection
        self._last_input = time.monotonic()
        self.parked_at: float | None = None  # when it lost its transport
        self.unused_since: float | None = self._last_input  # None once it has been used

    # From the registry

    @property
    def has_video(self) -> bool:
        return self._conversation.has_video

    def begin(self, transport: Transport, need: Need) -> None:
        self._transport = transport
        transport.attach(self)
        self._watch_clock()  # with no engine and no event, no step would start it
        self._join(need, is_call=True)

    def resume(self, transport: Transport, request: client.SessionResume) -> bool:
        """Moves the call to a new transport. Returns False if what was missed is not kept."""
        if self._journal is None:
            message = "session_id: That session is not resumable."
            raise RequestError(ErrorCode.RESUME_UNSUPPORTED, message, "session_id")
        if (missed := self._journal.resume(request)) is None:
            return False
        if self._transport:
            self._tell(server.SessionReplaced(self.id))
            self._transport.close(NORMAL)
        self._transport, self.parked_at = transport, None
        transport.attach(self)
        self._set_timer("grace", None)
        settings = msgspec.to_builtins(self._conversation.settings)
        token, generation = self._journal.token, self._journal.generation
        self._tell(server.SessionResumed(self.id, settings, token, generation, self._received))
        for data in missed:
            transport.send(data)
        return True

    def transport_closed(self, transport: Transport) -> None:
        if transport is not self._transport:
            return
        self._transport, self.parked_at = None, time.monotonic()
        if self._journal:
            self._set_timer("grace", limits.RESUME_GRACE_SECONDS, self.end)
        else:
            self.end()

    def end(self, farewell: server.ServerEvent | None = None, close_code: int = NORMAL) -> None:
        if self._ended:
            return
        self._leave()
        if self._transport:
            if farewell:
                self._tell(farewell)
            self._transport.close(close_code)
            self._transport = None

    def give_way(self) -> None:
        """Ends the call to make room for a new one. If it is parked, there is no one to tell."""
        message = (
            "The server is full, and this session had no turn, media or response in its first "
            f"{limits.UNUSED_CALL_SECONDS:g} seconds, so it is closed for another caller."
        )
        self.end(server.Error(server.ErrorDetail(code=self.dialect.idle_code, message=message)))

    # From the transport

    @property
    def is_full(self) -> bool:
        return self._conversation.is_full

    def receive(self, message: str | bytes) -> None:
        self._last_input = time.monotonic()
        if self._journal:
            self._journal.client_spoke()
        self._step(self._take_in, message)

    def _take_in(self, message: str | bytes) -> None:
        events = self.dialect.decode(message)
        self._received += not events or _is_counted(events[-1], message)
        for event in events:
            if isinstance(event, client.ConnectionEvent):
                self._about_connection(event)
            else:
                event = self._rate.checked(event, self._last_input)
                if self.unused_since is not None and is_use(event):
                    self.unused_since = None
                self._conversation.receive(event, len(message) // len(events), self._last_input)

    def _about_connection(self, event: client.ConnectionEvent) -> None:
        try:
            match event:
                case client.SessionHeartbeat():
                    self._tell(server.SessionHeartbeatAck(self.id, self._received))
                case client.SessionEventAck() if self._journal:
                    self._journal.acknowledge(event.server_event_seq)
                case client.SessionClose():
                    self._close(server.SessionClosed(self.id, event.reason or "client_close"))
                case client.SessionResume():
                    message = "session.resume must be the first event on a new socket."
                    raise RequestError(ErrorCode.INVALID_RESUME, message, "type")
        except RequestError as error:
            self._tell(refusal(error, event.event_id))

    def _close(self, farewell: server.ServerEvent) -> None:
        self._step(self._conversation.close, time.monotonic())
        self.end(farewell)

    def _emit(self, output: Output) -> None:
        for event in self.dialect.encode(output):
            attached = event.pop(ATTACHED, None)
            resumable = event.get("session", {}).get("resumable")
            if resumable is False:
                self._journal = None
            if self._journal:
                data = self._journal.add(event)
            else:
                if resumable:
                    self._journal = Journal(self.dialect.serialise)
                    event |= {"resume_token": self._journal.token, "attachment_generation": 1}
                data = self.dialect.serialise(event)
            if self._transport:
                self._transport.send(data)
                if attached is not None:
                    self._transport.send(attached, binary=True)

    def _tell(self, event: server.ServerEvent) -> None:
        if self._transport:
            tell(self._transport, self.dialect, event)

    def _stepped(self) -> None:
        if self.dialect.is_over:
            self.end()
        elif self._transport:
            self._transport.check_room()

    @property
    def _expires_at(self) -> float | None:
        return None if self.has_video else self._last_input + self._idle_seconds

    @property
    def _idle_seconds(self) -> float:
        most = self._services.quota.idle_seconds
        return min(self.dialect.idle_seconds or most, most)

    def _expire(self) -> None:
        self._close(self.dialect.farewell(self.id, self._idle_seconds))

    def _fail(self, error: server.ErrorDetail) -> None:
        is_late = error.code == ErrorCode.ENGINE_UNAVAILABLE
        self.end(server.Error(error), TRY_LATER if is_late else INTERNAL_ERROR)


def tell(transport: Transport, dialect: Dialect, event: server.ServerEvent) -> None:
    """Sends an event that is about one connection, and so is not numbered or kept."""
    for each in dialect.encode(event):
        transport.send(msgspec.json.encode(each))


class _EventRate:
    def __init__(self) -> None:
        self._allowance, self._at = float(limits.EVENTS_IN_A_BURST), 0.0

    def checked(self, event: events.Input, now: float) -> events.Input:
        """Returns the event or its refusal. Media passes, as recordings come at any speed."""
        if isinstance(event, events.Media):
            return event
        earned, self._at = (now - self._at) * limits.EVENTS_A_SECOND, now
        self._allowance = min(self._allowance + earned, limits.EVENTS_IN_A_BURST)
        if self._allowance >= 1:
            self._allowance -= 1
            return event
        message = f"Events other than media are limited to {limits.EVENTS_A_SECOND} a second."
        error = RequestError(ErrorCode.RATE_LIMITED, message)
        return events.Unreadable(error, event_id=event.event_id)


def _is_counted(event: Decoded, message: str | bytes) -> bool:
    if isinstance(event, Unreadable):
        return len(message) > limits.OTHER_EVENT_BYTES or type_of(message) not in _UNCOUNTED
    return not isinstance(event, client.ConnectionEvent)
