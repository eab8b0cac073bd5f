"""Seals a call's state for its client to keep, so that any gateway with its API key can go on.

A snapshot is never compressed: its length would then tell a locked caller when its own words
matched the instructions.
"""

import asyncio
import math
import time
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from antiphon_gateway.conversation.snapshot import ConversationState
from antiphon_gateway.conversation.state.outbox import Output
from antiphon_gateway.parsing import Json
from antiphon_gateway.realtime.lock import LockState
from antiphon_gateway.realtime.transport import TransportName
from antiphon_gateway.web.client_secrets import SecretStore
from antiphon_protocol import limits
from antiphon_protocol import server_events as server
from antiphon_protocol.client_events import SessionResume
from antiphon_protocol.items import Response
from antiphon_protocol.token_bucket import TokenBucket

_PURPOSE = b"snapshot 1"  # with the version of the layout
_PART_CHARS = 60_000  # so that each event fits any data channel
_REFRESH_SECONDS = limits.SNAPSHOT_SECONDS / 4
# They are sent at once while they are few or small. Each costs its size, and this much more.
_BYTES_A_SECOND, _BURST_BYTES, _OVERHEAD_BYTES = 128 * 1024, 512 * 1024, 8 * 1024
_MOST_DEBT_SECONDS = 4.0  # of that rate, for one that goes ahead of a response
_CHANGES = (
    server.SessionUpdated
    | server.ItemDone
    | server.ItemDeleted
    | server.ItemTruncated
    | server.ResponseCreated
    | server.ResponseDone
    | server.WatchMemory
    | server.WatchRequests
)


class Snapshot(Struct):
    """A key's holder could seal one of its own, so each field is checked as a client's would be."""

    session_id: Annotated[str, Meta(pattern=r"\A[a-z0-9_.-]{1,80}\Z")]
    sealed_at: float
    started_at: Annotated[float, Meta(ge=0, le=2**33)]
    transport: TransportName
    generation: Annotated[int, Meta(ge=1, le=2**53)]
    client_event_count: Annotated[int, Meta(ge=0, le=2**53)]  # whose effects are in it
    minted: Json | None
    lock: LockState | None
    conversation: ConversationState
    server_event_seq: int = 0  # of the event before it
    begun: Response | None = None  # whose `response.created` is the event after it

    def untold(self, request: SessionResume) -> list[Output]:
        """Reports a response that the client asked for, and would otherwise wait for in vain."""
        last = self.server_event_seq + math.ceil(len(request.snapshot or "") / _PART_CHARS)
        if self.begun is None or request.last_received_server_event_seq > last:
            return []
        return [server.ResponseCreated(self.begun), server.ResponseDone(self.begun.lost())]


def unsealed(secrets: SecretStore, owner: int, text: str) -> Snapshot | None:
    """Returns the snapshot, if it was sealed for this key and has not expired."""
    if len(text) > 2 * limits.SNAPSHOT_BYTES:
        return None
    try:
        snapshot = msgspec.json.decode(secrets.unseal(owner, _PURPOSE, text) or b"", type=Snapshot)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    if len(msgspec.json.encode(snapshot.begun)) > limits.OTHER_EVENT_BYTES:
        return None
    return snapshot if time.time() < snapshot.sealed_at + limits.SNAPSHOT_SECONDS else None


class Snapshots:
    """Decides when one call's client is sent a snapshot, and which of its events it may forget."""

    def __init__(self, secrets: SecretStore, owner: int) -> None:
        self._secrets, self._owner = secrets, owner
        self._bytes = TokenBucket(_BYTES_A_SECOND, _BURST_BYTES)
        self.is_stale = True
        self.is_response_asked = False
        self._sealed_at = time.monotonic()
        self.saved_count = self._quiet_count = 0
        self._awaited_event = 0
        self.acknowledged = (
            asyncio.Event()
        )  # the client has the one that the latest tool call is in
        self.acknowledged.set()

    def see(self, output: Output) -> None:
        self.is_stale = self.is_stale or isinstance(output, _CHANGES)
        if isinstance(output, server.ResponseCreated | server.Error):  # it was begun, or refused
            self.is_response_asked = False

    def response_to_precede(self, outputs: list[Output], *, is_settled: bool) -> int | None:
        """Returns the place of a `response.created` that a snapshot should go just ahead of.

        A client that knows of the response that it asked for then does not ask for it again.
        Other responses may have their sound ready, which a snapshot would delay.
        """
        if not (self.is_response_asked and is_settled):
            return None
        begun = [at for at, each in enumerate(outputs) if isinstance(each, server.ResponseCreated)]
        has_room = self._bytes.wait(time.monotonic()) < _MOST_DEBT_SECONDS
        return begun[0] if len(begun) == 1 and has_room else None

    def is_due(self, *, is_settled: bool) -> bool:
        """While a turn or an event is under way it waits, so that the client sends that again.

        It needs no timer, since it is asked after every input, and so at each heartbeat.
        """
        age = (now := time.monotonic()) - self._sealed_at
        if not is_settled:
            return age > 2 * _REFRESH_SECONDS
        return not self._bytes.wait(now) if self.is_stale else age > _REFRESH_SECONDS

    def heartbeat(self, received: int, *, is_settled: bool) -> int:
        """Returns how many events may be forgotten. Silence may, once it is a heartbeat old."""
        if is_settled and not self.is_stale:
            self.saved_count, self._quiet_count = max(self.saved_count, self._quiet_count), received
        return self.saved_count

    def events(self, snapshot: Snapshot) -> list[server.SessionSnapshot]:
        data, secret = msgspec.json.encode(snapshot), None
        self.is_stale, self._sealed_at = False, time.monotonic()
        self.saved_count = snapshot.client_event_count
        self._bytes.wait(self._sealed_at)
        self._bytes.spend(len(data) + _OVERHEAD_BYTES)
        if snapshot.minted is not None:
            secret = self._secrets.issue_to_resume(self._owner, snapshot.session_id)
        fits = len(data) <= limits.SNAPSHOT_BYTES
        text = self._secrets.seal(self._owner, _PURPOSE, data) if fits else ""
        *parts, last = (text[at : at + _PART_CHARS] for at in range(0, len(text) or 1, _PART_CHARS))
        leading = [server.SessionSnapshot(part, more=True) for part in parts]
        return [*leading, server.SessionSnapshot(last, secret=secret)]

    def await_event(self, number: int) -> None:
        self._awaited_event = number
        self.acknowledged.clear()

    def acknowledge(self, number: int) -> None:
        if number >= self._awaited_event:
            self.acknowledged.set()
