"""Keeps the open calls: it admits new ones, and finds or restores those that clients ask for."""

import dataclasses
import time
from collections.abc import Collection, Mapping
from functools import partial

from antiphon_gateway.conversation.mcp.tools import check_labels
from antiphon_gateway.conversation.snapshot import checked_settings
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.dialects.base import NORMAL, RESTARTING, YES, Dialect
from antiphon_gateway.dialects.ga import Ga
from antiphon_gateway.engines.pool import Need
from antiphon_gateway.parsing import Json
from antiphon_gateway.realtime.call import Call, tell
from antiphon_gateway.realtime.snapshots import Snapshot, Snapshots, unsealed
from antiphon_gateway.realtime.terms import Terms, terms_for
from antiphon_gateway.realtime.transport import Transport, TransportName
from antiphon_gateway.runtime.admission import Admission
from antiphon_gateway.runtime.driver import Services
from antiphon_gateway.web.auth import Credentials
from antiphon_gateway.web.client_secrets import SecretStore
from antiphon_protocol import limits
from antiphon_protocol import server_events as server
from antiphon_protocol.client_events import SessionResume
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.webrtc_link import FORMAT

_MAY_GO_ON = ("disconnected", "moved", "server_full")  # from a snapshot, after ending for these


class CallRegistry:
    def __init__(self, services: Services, secrets: SecretStore, name: str | None = None) -> None:
        self._id_suffix = f".{name}" if name else ""
        self._services, self._secrets = services, secrets
        self._calls: dict[str, Call] = {}
        # Calls that were ended on purpose, by key and id, until their last snapshots expire.
        self._closed: dict[tuple[int, str], float] = {}
        self._admission = Admission(services.quota, "calls", self._calls.values(), _spare)

    @property
    def call_count(self) -> int:
        return len(self._calls)

    @property
    def video_count(self) -> int:
        return sum(call.has_video for call in self._calls.values())

    def calls_of(self, owner: int) -> list[Call]:
        return [call for call in self._calls.values() if call.owner == owner]

    def find(self, call_id: str, credentials: Credentials) -> Call:
        """Returns a call for its key to control. Another key's is as if it were not there."""
        call = self._calls.get(call_id)
        if call is None or call.owner != credentials.owner or credentials.secret:
            message = "call_id: This API key has no such call, or it has ended."
            raise RequestError(ErrorCode.UNKNOWN_CALL_ID, message, "call_id")
        return call

    def begin(
        self,
        transport: Transport,
        dialect: Dialect,
        credentials: Credentials,
        query: Mapping[str, str],
        posted: Json | None = None,
    ) -> Call:
        """Opens a new call, or raises the reason why it is refused. An offer may have settings."""
        dialect.check_name(call.dialect.name for call in self.calls_of(credentials.owner))
        minted, asked = None, posted
        if credentials.secret:
            if (minted := self._secrets.settings(credentials.secret)) is None:
                raise RequestError(ErrorCode.INVALID_API_KEY, "The client secret has expired.")
        elif transport.player:  # a back end makes the offer, with its key, for a stranger's page
            minted, asked = posted or {}, None
        if query.get("intent") == "transcription":
            asked = (asked or {}) | {"type": "transcription"}
        policy = self._policy(transport)
        terms = terms_for(policy, dialect, credentials, minted, query.get("model"), asked)
        if posted:
            check_labels(terms.settings, policy.mcp_servers, "session")
        terms.settings.id += self._id_suffix
        keeps_snapshots = query.get("snapshots", "").lower() in YES and type(dialect) is Ga
        call = self._admit(dialect, terms, keeps_snapshots=keeps_snapshots)
        self._services.metrics.key_calls.labels(credentials.key_name).inc()
        call.begin(transport, dialect.need(terms.settings))
        return call

    def resume(
        self,
        transport: Transport,
        dialect: Dialect,
        credentials: Credentials,
        request: SessionResume,
    ) -> Call | None:
        """Returns the call, or None if the client has missed too much, and has been told so."""
        call, snapshot = self._calls.get(request.session_id), self._snapshot(credentials, request)
        may_resume = call is not None and credentials.may_resume(call.id, call.credentials)
        if call and may_resume and snapshot and snapshot.generation > call.generation:
            call.end("moved")  # it has been on another gateway since it was here
            call = None
        if call is None and snapshot and type(dialect) is Ga:
            _check_transport(snapshot.transport, transport)
            return self._restore(transport, dialect, credentials, snapshot, request)
        if call is None or not may_resume:
            message = "session_id: There is no such session, or it has expired."
            raise RequestError(ErrorCode.RESUME_EXPIRED, message, "session_id")
        _check_transport(call.transport_name, transport)
        if call.dialect.binary != dialect.binary:
            message = "session_id: Offer the same subprotocol as the session's first socket did."
            raise RequestError(ErrorCode.INVALID_RESUME, message, "session_id")
        if call.resume(transport, request):
            return call
        tell(transport, dialect, server.SessionResyncRequired(call.id, "journal_gap"))
        transport.close(NORMAL)
        return None

    def close(self) -> None:
        for call in list(self._calls.values()):
            call.end("shutdown", close_code=RESTARTING)

    def check_room(self, need: Need, owner: int) -> Call | None:
        """Returns the call that would have to give way to a new one, if one would."""
        self._services.shutdown.refuse_new_work()
        quota, engines = self._services.quota, self._services.engines
        watches = sum(not call.is_call for call in self._calls.values())
        on_engines = engines.room(need) if need.is_call else None
        rooms = [on_engines if need.is_call else quota.most_requests(engines) - watches]
        if limit := quota.in_all or (limits.CALLS + watches if rooms[0] is None else None):
            rooms.append(limit - len(self._calls))
        room = min(each for each in rooms if each is not None)

        def makes_room(call: Call) -> bool:
            if rooms[0] == 0 and call.is_call != need.is_call:
                return False
            return room >= 0 and (on_engines != 0 or engines.frees_room(call.id, need))

        wait = f"try again in {limits.RETRY_SECONDS} seconds"
        message = f"The server holds all the sessions that it may (--max-sessions); {wait}."
        return self._admission.check(owner, room, message, makes_room)

    def _policy(self, transport: Transport) -> Policy:
        policy = self._services.policy
        return dataclasses.replace(policy, fixed_format=FORMAT) if transport.player else policy

    def _admit(self, dialect: Dialect, terms: Terms, *, keeps_snapshots: bool) -> Call:
        credentials, attempts = terms.credentials, self._services.metrics.calls
        try:
            if leaving := self.check_room(dialect.need(terms.settings), credentials.owner):
                leaving.give_way()
        except RequestError:
            attempts.labels("refused").inc()
            raise
        attempts.labels("admitted").inc()
        snapshots = Snapshots(self._secrets, credentials.owner) if keeps_snapshots else None
        forget = partial(self._forget, terms.settings.id)
        call = Call(dialect, terms, self._services, forget, snapshots)
        if credentials.secret and not credentials.resumes:
            self._secrets.hold(credentials.secret, credentials.owner, call.id)
        self._calls[call.id] = call
        return call

    def _forget(self, call_id: str) -> None:
        call, now = self._calls.pop(call_id), time.monotonic()
        self._secrets.release(call_id)
        while self._closed and self._closed[oldest := next(iter(self._closed))] < now:
            del self._closed[oldest]
        if call.snapshots and call.end_reason not in _MAY_GO_ON:
            self._closed[call.owner, call_id] = now + limits.SNAPSHOT_SECONDS

    def _snapshot(self, credentials: Credentials, request: SessionResume) -> Snapshot | None:
        """Returns the request's snapshot, if this client may go on from it."""
        owner, session_id = credentials.owner, request.session_id
        if not request.snapshot or (owner, session_id) in self._closed:
            return None
        if credentials.secret and credentials.resumes != session_id:
            return None
        snapshot = unsealed(self._secrets, owner, request.snapshot)
        return snapshot if snapshot and snapshot.session_id == session_id else None

    def _restore(
        self,
        transport: Transport,
        dialect: Dialect,
        credentials: Credentials,
        snapshot: Snapshot,
        request: SessionResume,
    ) -> Call:
        policy, minted = self._policy(transport), snapshot.minted
        terms = terms_for(policy, dialect, credentials, minted, lock_state=snapshot.lock)
        terms.settings = checked_settings(snapshot.conversation, snapshot.session_id)
        call = self._admit(dialect, terms, keeps_snapshots=True)
        call.restore(transport, dialect.need(terms.settings), snapshot, request)
        return call


def _check_transport(first: TransportName, transport: Transport) -> None:
    if transport.name != first:
        message = f"session_id: The session goes on only by its first transport, {first}."
        raise RequestError(ErrorCode.INVALID_RESUME, message, "session_id")


def _spare(calls: Collection[Call]) -> list[Call]:
    """Returns the calls that would give way to a new one, in the order in which they would.

    One that was never used loses nothing, so it goes before one whose client may yet come back.
    """
    long_ago = time.monotonic() - limits.UNUSED_CALL_SECONDS
    unused = [c for c in calls if c.unused_since is not None and c.unused_since <= long_ago]
    parked = [call for call in calls if call.parked_at is not None]
    return [*unused, *sorted(parked, key=lambda call: call.parked_at or 0)]
