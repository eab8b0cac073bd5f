"""Holds a conversation over a transport, and passes its events to all else that follows it."""

import time
import typing
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from antiphon_gateway.conversation.agent import CallOver
from antiphon_gateway.conversation.input import events
from antiphon_gateway.conversation.input.events import Unreadable, is_use
from antiphon_gateway.conversation.mcp.calls import McpRequest
from antiphon_gateway.conversation.state.outbox import Measure, Output, refusal
from antiphon_gateway.conversation.watch.delegation import Delegation
from antiphon_gateway.dialects.base import (
    ATTACHED,
    INTERNAL_ERROR,
    NORMAL,
    REFUSED,
    TRY_LATER,
    Decoded,
    Dialect,
)
from antiphon_gateway.dialects.ga import type_of
from antiphon_gateway.engines.pool import Need
from antiphon_gateway.parsing import Json
from antiphon_gateway.realtime.event_rate import EventRate
from antiphon_gateway.realtime.journal import Journal
from antiphon_gateway.realtime.recorder import Recorder
from antiphon_gateway.realtime.sideband import Sideband, is_sidebands
from antiphon_gateway.realtime.snapshots import Snapshot, Snapshots
from antiphon_gateway.realtime.terms import Terms
from antiphon_gateway.realtime.transport import Transport, TransportName
from antiphon_gateway.runtime import record_format
from antiphon_gateway.runtime.driver import Driver, Services
from antiphon_protocol import client_events as client
from antiphon_protocol import limits
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.items import Response

_UNCOUNTED = {kind.__struct_config__.tag for kind in typing.get_args(client.ConnectionEvent)}
_TOOL_CALLS = server.ArgumentsDone | server.McpCallBegan
_RECORD_SECONDS = 0.5  # between looks at a reply that is playing, to see if it can be recorded


class Call(Driver):
    """A call is a realtime session. If it is resumable, it outlives its transport for a while."""

    def __init__(
        self,
        dialect: Dialect,
        terms: Terms,
        services: Services,
        on_end: Callable[[], object],
        snapshots: Snapshots | None = None,
    ) -> None:
        super().__init__(terms.settings, dialect.policy(terms.policy), services, on_end)
        self.is_call = True
        self.dialect, self.credentials = dialect, terms.credentials
        self.owner, self._terms, self._lock = terms.credentials.owner, terms, terms.lock
        self._rate = EventRate()
        self._transport: Transport | None = None
        self._journal: Journal | None = None
        self.snapshots = snapshots  # if the client keeps them
        self._preceded: list[Output] = []  # a step's outputs from one that a snapshot goes ahead of
        self._recorder: Recorder | None = None
        self._sidebands: dict[Transport, Sideband] = {}
        self._received = 0  # events, less those about the connection
        self._began_here = self._last_input = time.monotonic()
        self._started_at = time.time()
        self.parked_at: float | None = None  # when it lost its transport
        self.unused_since: float | None = self._last_input  # None once it has been used
        self.end_reason: str | None = None
        self.transport_name: TransportName = "websocket"
        self._restored_by: str | None = None  # the id of that event

    # From the registry

    @property
    def has_video(self) -> bool:
        return self._conversation.has_video

    @property
    def generation(self) -> int:
        return self._journal.generation if self._journal else 0

    def describe(self) -> Json:
        settings = self._conversation.settings
        return {
            "id": self.id,
            "object": "realtime.call",
            "created_at": int(self._started_at),
            "transport": self.transport_name,
            "status": "connected" if self._is_heard else "waiting",
            "agent": settings.prompt.id if settings.prompt else None,
            "locked": self._lock is not None,
            "metadata": settings.metadata or {},
        }

    def begin(self, transport: Transport, need: Need) -> None:
        self._prepare(transport)
        self._take(transport)
        self.is_call = need.is_call
        self._join(need, is_call=need.is_call)

    def restore(
        self, transport: Transport, need: Need, snapshot: Snapshot, request: client.SessionResume
    ) -> None:
        self._conversation.restore(snapshot.conversation)
        self._started_at, self.unused_since = snapshot.started_at, None
        self._received = max(snapshot.client_event_count, request.client_event_count)
        self._journal = Journal.restored(self.dialect.serialise, request, snapshot.generation)
        self._prepare(transport)
        if self._recorder:
            self._recorder.restored()
        for output in snapshot.untold(request):
            self._send(output)
        self.resume(transport, request, is_restored=True)
        self.is_call = need.is_call
        self._join(need, is_call=need.is_call)

    def resume(
        self, transport: Transport, request: client.SessionResume, *, is_restored: bool = False
    ) -> bool:
        """Moves the call to a new transport. Returns False if what was missed is not kept."""
        if self._journal is None:
            message = "session_id: That session is not resumable."
            raise RequestError(ErrorCode.RESUME_UNSUPPORTED, message, "session_id")
        if (missed := self._journal.resume(request)) is None:
            return False
        if self._transport:
            self._tell(server.SessionReplaced(self.id))
            self._transport.close(NORMAL)
        self._set_timer("grace", None)
        settings = msgspec.to_builtins(self._conversation.settings)
        settings = self._lock.describe(settings) if self._lock else settings
        token, generation = self._journal.token, self._journal.generation
        resumed = server.SessionResumed(self.id, settings, token, generation, self._received)
        # The answer to a restore may have been lost, and this be the same request again.
        self._restored_by = request.event_id if is_restored else self._restored_by
        if is_restored or (request.event_id and request.event_id == self._restored_by):
            resumed.restored = True
        if self.snapshots:
            self.snapshots.acknowledge(request.last_received_server_event_seq)
            self.snapshots.is_stale = True  # its generation tells which gateway has the call
        first = [msgspec.json.encode(each) for each in self.dialect.encode(resumed)]
        self._take(transport, *first, *missed)
        return True

    def transport_closed(self, transport: Transport) -> None:
        if self._sidebands.pop(transport, None) or transport is not self._transport:
            return
        self._transport, self.parked_at = None, time.monotonic()
        # A client that has had no event cannot know the token with which to come back.
        if not (self._journal and (transport.is_connected or self._journal.generation > 1)):
            self.end("disconnected")
            return
        self._set_timer("grace", limits.RESUME_GRACE_SECONDS, lambda: self.end("disconnected"))
        if transport.player:  # sound is not kept for a peer, as events are
            self._give(events.BargeIn(event_id=None), 0)

    def end(
        self, reason: str, farewell: server.ServerEvent | None = None, close_code: int = NORMAL
    ) -> None:
        if self._ended:
            return
        self.end_reason = reason
        self._leave()
        seconds = time.monotonic() - self._began_here
        self._services.metrics.key_call_seconds.labels(self._key_name).inc(seconds)
        if self._recorder:
            self._recorder.end(reason)
        for sideband in self._sidebands.values():
            sideband.show([server.SessionClosed(self.id, reason)])
            sideband.close()
        if self._transport:
            if farewell:
                self._tell(farewell)
            self._transport.close(close_code)
            self._transport = None

    def hang_up(self, reason: str) -> None:
        """Ends the call from the server's side. Strict clients fail on `session.closed`."""
        self._close(reason, server.SessionClosed(self.id, reason) if self._journal else None)

    def give_way(self) -> None:
        """Ends the call to make room for a new one. If it is parked, there is no one to tell."""
        message = (
            "The server is full, and this session had no turn, media or response in its first "
            f"{limits.UNUSED_CALL_SECONDS:g} seconds, so it is closed for another caller."
        )
        error = server.Error(server.ErrorDetail(code=self.dialect.idle_code, message=message))
        self.end("server_full", error)

    def add_sideband(self, transport: Transport, dialect: Dialect) -> None:
        if len(self._sidebands) >= limits.SIDEBANDS:
            message = f"call_id: {limits.SIDEBANDS} sockets have already joined this call."
            raise RequestError(ErrorCode.RATE_LIMITED, message, "call_id")
        sideband = Sideband(
            transport, dialect, self._give, lambda: self.is_full, self._sideband_written
        )
        self._sidebands[transport] = sideband
        sideband.show(self._conversation.so_far())

    def _prepare(self, transport: Transport) -> None:
        self.transport_name = transport.name
        if records := self._services.records:
            started = datetime.fromtimestamp(self._started_at, UTC)
            about = self.id, self._key_name, transport.name, started
            header = record_format.Header(record_format.VERSION, *about)
            self._recorder = Recorder(records, header, self._conversation)
        self._settings_changed()
        self._watch_clock()  # with no engine and no event, no step would start it

    def _take(self, transport: Transport, *first: bytes) -> None:
        self._transport, self.parked_at = transport, None
        transport.attach(self)
        for data in first:
            transport.send(data)
        if transport.is_connected:
            self.connected()

    # From the transport

    @property
    def is_full(self) -> bool:
        return self._conversation.is_full

    def connected(self) -> None:
        if self._recorder:
            self._recorder.has_begun = True
        self._step(self._conversation.caller_arrived, time.monotonic())

    def receive(self, message: str | bytes) -> None:
        self._last_input = time.monotonic()
        if self._journal:
            self._journal.client_spoke()
        self._step(self._take_in, message)

    def output_written(self) -> None:
        if self._conversation.awaits_writing:
            player = self._transport.player if self._transport else None
            has_room = not player or player.unplayed_seconds < limits.UNPLAYED_SECONDS
            self._step(self._conversation.output_written, time.monotonic(), has_room)

    def receive_track(self, media: events.Input, size: int) -> None:
        """Takes WebRTC's media, unless it would be stale by the time that an engine read it."""
        is_sound = isinstance(media, events.FormattedAudio)
        if self._conversation.has_had_engine if is_sound else self._conversation.sees:
            self._give(media, size)

    def played(self, event: server.ServerEvent | None, cut: tuple[str, int] | None) -> None:
        self._step(self._conversation.played, event, cut, time.monotonic())

    def refuse(self, error: RequestError) -> None:
        self.end(error.code, refusal(error, None), REFUSED)

    def _take_in(self, message: str | bytes) -> None:
        events = self.dialect.decode(message)
        self._received += not events or _is_counted(events[-1], message)
        for event in events:
            if isinstance(event, client.ConnectionEvent):
                self._about_connection(event)
            else:
                event = self._rate.checked(event, self._last_input)
                event = self._lock.screen(event) if self._lock else event
                if self.snapshots and isinstance(event, client.ResponseCreate):
                    self.snapshots.is_response_asked = True
                self._pass_in(event, len(message) // len(events))

    def _give(self, event: events.Input, size: int) -> None:
        """Takes an input that is not one of the client's events."""
        self._last_input = time.monotonic()
        self._step(self._pass_in, event, size)

    def _pass_in(self, event: events.Input, size: int) -> None:
        if self.unused_since is not None and is_use(event):
            self.unused_since = None
        self._conversation.receive(event, size, self._last_input)

    def _about_connection(self, event: client.ConnectionEvent) -> None:
        try:
            match event:
                case client.SessionHeartbeat():
                    count, is_settled = self._received, self._conversation.is_settled
                    if self.snapshots:
                        count = self.snapshots.heartbeat(count, is_settled=is_settled)
                    self._tell(server.SessionHeartbeatAck(self.id, count))
                case client.SessionEventAck() if self._journal:
                    self._journal.acknowledge(event.server_event_seq)
                    if self.snapshots:
                        self.snapshots.acknowledge(event.server_event_seq)
                case client.SessionClose():
                    farewell = server.SessionClosed(self.id, event.reason or "client_close")
                    self._close("client_close", farewell)
                case client.SessionResume():
                    message = "session.resume must be the first event on a new socket."
                    raise RequestError(ErrorCode.INVALID_RESUME, message, "type")
        except RequestError as error:
            self._tell(refusal(error, event.event_id))

    def _close(self, reason: str, farewell: server.ServerEvent | None) -> None:
        self._step(self._conversation.close, time.monotonic())
        self.end(reason, farewell)

    @property
    def _is_heard(self) -> bool:
        return self._transport is not None and self._transport.is_connected

    def _sideband_written(self) -> None:
        """With no caller to read them, a back end's events would wait for ever."""
        if not self._is_heard:
            self.output_written()

    # From the driver

    def _stepping(self, outputs: list[Output], measures: list[tuple[Measure, float]]) -> None:
        if self._recorder:
            self._recorder.see(outputs, measures)
        if not outputs:
            return
        if any(isinstance(output, server.SessionUpdated) for output in outputs):
            self._settings_changed()
        for sideband in self._sidebands.values():
            sideband.show(outputs)
        if self._transport:
            self._transport.flush()  # in case the client is sent none of them
        if not (self.snapshots and self._journal):
            return
        # A client that knows of a call has a snapshot with it, and so never causes it again.
        if any(isinstance(output, _TOOL_CALLS) for output in outputs):
            self._send_snapshot(outputs)
            self.snapshots.await_event(self._journal.last)
            self.snapshots.is_stale = True
        is_settled = self._conversation.is_settled
        at = self.snapshots.response_to_precede(outputs, is_settled=is_settled)
        self._preceded = [] if at is None else outputs[at:]

    async def _run(self, request: Delegation | McpRequest) -> None:
        if self.snapshots and isinstance(request, McpRequest) and request.tool:
            await self.snapshots.acknowledged.wait()
        await super()._run(request)

    def _emit(self, output: Output) -> None:
        if isinstance(output, CallOver):
            self._set_timer("over", 0, lambda: self.hang_up("agent"))
        shown = None if is_sidebands(output) else self._lock.show(output) if self._lock else output
        if self.snapshots and self._journal:
            self.snapshots.see(output)
            if isinstance(shown, server.ResponseCreated) and self._preceded:
                self._send_snapshot(self._preceded[1:], shown.response)
        if shown is None:
            return
        if self._transport and self._transport.player:
            self._transport.player.see(shown, self._conversation.settings)
        if not (self.transport_name == "webrtc" and isinstance(shown, server.AudioDelta)):
            self._send(shown)

    def _send(self, output: Output) -> None:
        for event in self.dialect.encode(output):
            attached = event.pop(ATTACHED, None)
            resumable = event.get("session", {}).get("resumable")
            if resumable is False:
                self._journal = None
                if self.snapshots:
                    self.snapshots.acknowledged.set()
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
        if self._ended:
            return
        if self.dialect.is_over:
            self.end("completed")
            return
        if self._recorder and self._recorder.is_waiting:
            self._write_record()
        snapshots = self.snapshots if self._journal and self._transport else None
        if snapshots and snapshots.is_due(is_settled=self._conversation.is_settled):
            self._send_snapshot([])
        for sideband in self._sidebands.values():
            sideband.check_room()
        if self._transport:
            self._transport.check_room()

    def _write_record(self) -> None:
        assert self._recorder
        self._recorder.write()
        delay = _RECORD_SECONDS if self._recorder.is_waiting else None
        self._set_timer("record", delay, self._write_record)

    def _send_snapshot(self, unsent: list[Output], begun: Response | None = None) -> None:
        assert self.snapshots and self._journal
        snapshot = Snapshot(
            self.id,
            time.time(),
            self._started_at,
            self.transport_name,
            self.generation,
            self._received,
            self._terms.minted,
            self._lock.state_after(unsent) if self._lock else None,
            self._conversation.state(),
            self._journal.last,
            begun,
        )
        for event in self.snapshots.events(snapshot):
            self._send(event)

    def _settings_changed(self) -> None:
        self._terms.update_lock(settings := self._conversation.settings)
        agent = self._terms.policy.agent_of(settings)
        if agent and (most := agent.max_seconds):  # a change of agent never lifts the limit
            message = f"The call has reached its longest duration, {most:g} seconds."
            error = server.Error(
                server.ErrorDetail(code=ErrorCode.SESSION_EXPIRED, message=message)
            )
            left = max(0.0, self._started_at + most - time.time())
            self._set_timer("duration", left, lambda: self._close("max_duration", error))

    @property
    def _expires_at(self) -> float | None:
        return None if self.has_video else self._last_input + self._idle_seconds

    @property
    def _idle_seconds(self) -> float:
        most = self._services.quota.idle_seconds
        return min(self.dialect.idle_seconds or most, most)

    def _expire(self) -> None:
        self._close("idle", self.dialect.farewell(self.id, self._idle_seconds))

    def _fail(self, error: server.ErrorDetail) -> None:
        is_late = error.code == ErrorCode.ENGINE_UNAVAILABLE
        reason = error.code or ErrorCode.SERVER_ERROR
        self.end(reason, server.Error(error), TRY_LATER if is_late else INTERNAL_ERROR)


def tell(transport: Transport, dialect: Dialect, event: server.ServerEvent) -> None:
    """Sends an event that is about one connection, and so is not numbered or kept."""
    for each in dialect.encode(event):
        transport.send(msgspec.json.encode(each))


def _is_counted(event: Decoded, message: str | bytes) -> bool:
    if isinstance(event, Unreadable):
        return len(message) > limits.OTHER_EVENT_BYTES or type_of(message) not in _UNCOUNTED
    return not isinstance(event, client.ConnectionEvent)
