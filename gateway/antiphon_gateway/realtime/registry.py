"""Gives each new socket its dialect and its call: a new one, or one that it resumes."""

import asyncio
import dataclasses
import time
from collections import Counter
from collections.abc import Collection, Mapping

import msgspec
from starlette.websockets import WebSocket, WebSocketDisconnect

from antiphon_gateway.conversation.input.events import Unreadable
from antiphon_gateway.conversation.state.outbox import refusal
from antiphon_gateway.conversation.state.policy import Grant, Policy
from antiphon_gateway.dialects.base import NORMAL
from antiphon_gateway.dialects.beta import Beta
from antiphon_gateway.dialects.duplex import Duplex
from antiphon_gateway.dialects.ga import Ga, type_of
from antiphon_gateway.dialects.mage import Mage
from antiphon_gateway.dialects.video import Video
from antiphon_gateway.engines.pool import DRAWER, Need
from antiphon_gateway.parsing import Json
from antiphon_gateway.realtime.call import Call
from antiphon_gateway.realtime.websocket import WebSocketTransport
from antiphon_gateway.runtime.admission import has_room
from antiphon_gateway.runtime.driver import Services
from antiphon_gateway.web import errors
from antiphon_gateway.web.auth import Credentials, credentials_of
from antiphon_gateway.web.client_secrets import SecretStore
from antiphon_protocol import frames, limits
from antiphon_protocol import server_events as server
from antiphon_protocol.client_events import SessionResume
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import Session

_YES, _NO = ("1", "true", "yes", "on"), ("0", "false", "no", "off")


class CallRegistry:
    def __init__(
        self,
        services: Services,
        secrets: SecretStore,
        name: str | None = None,
    ) -> None:
        self._id_suffix = f".{name}" if name else ""
        self._services, self._secrets = services, secrets
        self._unopened = Counter[int]()  # sockets that have yet to name their session, by owner
        self._calls: dict[str, Call] = {}

    async def connect(self, socket: WebSocket) -> None:
        query, dialect, line = socket.query_params, _dialect(socket), WebSocketTransport(socket)
        offered = socket.scope["subprotocols"]
        waits = _awaits_first_event(query, dialect)
        call, owner = None, credentials_of(socket).owner
        if waits and not has_room(self._unopened, owner, limits.UNOPENED_SOCKETS, more=1):
            message = f"{self._unopened.total()} sockets have yet to send their first event."
            response = errors.http_refusal(503, ErrorCode.SERVER_FULL, message)
            return await socket.send_denial_response(response)
        try:
            # Begun before the handshake, so that it counts towards the limit from the first await.
            call = None if waits else self._begin(socket, line, dialect)
        except RequestError as error:
            if not isinstance(dialect, Duplex):
                return await socket.send_denial_response(errors.refusal(error))
            _turn_away(line, dialect, refusal(error, None), dialect.close_code(error))
        try:
            usual = "realtime" if "realtime" in offered else None
            await socket.accept(frames.SUBPROTOCOL if dialect.binary else usual)
            if waits:
                call = await self._answer_first_event(socket, line, dialect)
            elif call and isinstance(dialect, Duplex):
                call.receive('{"type": "session.update", "session": {}}')
            await line.run()
        except WebSocketDisconnect:
            pass
        finally:
            if call:
                call.line_closed(line)

    async def connect_mage(self, socket: WebSocket) -> None:
        query, options = socket.query_params, self._services.policy.options
        scores = query.get("scores", "") in _YES
        await self._serve(socket, Mage(query.get("session_id"), options, scores=scores))

    async def connect_video(self, socket: WebSocket) -> None:
        await self._serve(socket, Video())

    @property
    def call_count(self) -> int:
        return len(self._calls)

    @property
    def video_count(self) -> int:
        return sum(call.has_video for call in self._calls.values())

    async def _serve(self, socket: WebSocket, dialect: Ga) -> None:
        """For a dialect that cannot resume, and whose clients read a refusal from the socket."""
        line, call = WebSocketTransport(socket), None
        try:
            if isinstance(dialect, Mage):
                others = (each.dialect for each in self._calls_of(credentials_of(socket).owner))
                dialect.check_name([each.name for each in others if isinstance(each, Mage)])
            call = self._begin(socket, line, dialect)
        except RequestError as error:
            _turn_away(line, dialect, refusal(error, None), dialect.close_code(error))
        try:
            await socket.accept()
            await line.run()
        except WebSocketDisconnect:
            pass
        finally:
            if call:
                call.line_closed(line)

    async def _answer_first_event(
        self, socket: WebSocket, line: WebSocketTransport, dialect: Ga
    ) -> Call | None:
        event_id, owner = None, credentials_of(socket).owner
        try:
            message = await self._first_message(line, owner)
            if type_of(message) == "session.resume":
                (request,) = Ga().decode(message)
                event_id = request.event_id
                if isinstance(request, Unreadable):
                    cause = request.error
                    raise RequestError(ErrorCode.INVALID_RESUME, cause.message, cause.param)
                assert isinstance(request, SessionResume)
                return self._resume(credentials_of(socket), line, dialect, request)
            call = self._begin(socket, line, dialect)
            call.receive(message)
            return call
        except TimeoutError:
            cause_text = f"No event came within {limits.FIRST_EVENT_SECONDS:.0f} seconds."
            error = RequestError(ErrorCode.CONFIG_TIMEOUT, cause_text)
        except RequestError as raised:
            error = raised
        _turn_away(line, dialect, refusal(error, event_id), dialect.close_code(error))
        return None

    async def _first_message(self, line: WebSocketTransport, owner: int) -> str | bytes:
        self._unopened[owner] += 1
        try:
            return await asyncio.wait_for(line.next_message(), limits.FIRST_EVENT_SECONDS)
        finally:
            self._unopened[owner] -= 1

    def _terms(self, socket: WebSocket, dialect: Ga) -> tuple[Session, Policy]:
        """Returns what a new session starts with, and what it is held to."""
        query, admitted = socket.query_params, credentials_of(socket)
        policy = dataclasses.replace(self._services.policy, cache_salt=admitted.cache_salt)
        patch: Json | None = self._secrets.settings(admitted.secret) if admitted.secret else {}
        if patch is None:
            raise RequestError(ErrorCode.INVALID_API_KEY, "The client secret has expired.")
        if admitted.secret:
            policy = policy.granted(Grant(Ga().initial(None, patch)))
        if query.get("intent") == "transcription":
            patch["type"] = "transcription"
        model = query.get("model", patch.get("model") or "")
        settings = dialect.initial(model[: limits.NAME_CHARS], patch)
        settings.id += self._id_suffix
        policy.defaults.fill(settings, patch)
        return policy.grant.confine(settings) if policy.grant else settings, policy

    def _begin(self, socket: WebSocket, line: WebSocketTransport, dialect: Ga) -> Call:
        admitted, (settings, policy) = credentials_of(socket), self._terms(socket, dialect)
        need, attempts = _need(dialect, settings), self._services.metrics.calls
        try:
            if leaving := self.check_room(need, admitted.owner):
                leaving.give_way()
        except RequestError:
            attempts.labels("refused").inc()
            raise
        attempts.labels("admitted").inc()

        def forget() -> None:
            del self._calls[settings.id]
            self._secrets.release(settings.id)

        call = Call(dialect, settings, policy, admitted, self._services, forget)
        if admitted.secret:
            self._secrets.hold(admitted.secret, admitted.owner, call.id)
        self._calls[call.id] = call
        call.begin(line, need)
        return call

    def _resume(
        self, admitted: Credentials, line: WebSocketTransport, dialect: Ga, request: SessionResume
    ) -> Call | None:
        call = self._calls.get(request.session_id)
        if call is None or not admitted.may_resume(call.admitted):
            message = "session_id: There is no such session, or it has expired."
            raise RequestError(ErrorCode.RESUME_EXPIRED, message, "session_id")
        if call.dialect.binary != dialect.binary:
            message = "session_id: Offer the same subprotocol as the session's first socket did."
            raise RequestError(ErrorCode.INVALID_RESUME, message, "session_id")
        if call.resume(line, request):
            return call
        _turn_away(line, dialect, server.SessionResyncRequired(call.id, "journal_gap"), NORMAL)
        return None

    def check_room(self, need: Need, owner: int) -> Call | None:
        """Returns the call that would have to give way to a new one, if one would."""
        self._services.drain.refuse_new_work()
        quota, engines = self._services.quota, self._services.engines
        rooms = [on_engines := engines.room(need)]
        if limit := quota.in_all or (limits.CALLS if on_engines is None else None):
            rooms.append(limit - len(self._calls))
        room = min(each for each in rooms if each is not None)
        owned = self._calls_of(owner) if quota.for_a_key else []
        if room > 0 and not quota.is_used_up(len(owned)):
            return None
        spare = _spare(owned if quota.is_used_up(len(owned)) else self._calls.values())
        if not spare:
            quota.check_key(len(owned), "calls")
        useful = (call for call in spare if on_engines != 0 or engines.frees_room(call.id, need))
        if room < 0 or not (leaving := next(useful, None)):
            wait = f"try again in {limits.RETRY_SECONDS} seconds"
            message = f"The server holds all the sessions that it may (--max-sessions); {wait}."
            raise RequestError(ErrorCode.SERVER_FULL, message)
        return leaving

    def _calls_of(self, owner: int) -> list[Call]:
        return [call for call in self._calls.values() if call.admitted.owner == owner]


def _spare(calls: Collection[Call]) -> list[Call]:
    """Returns the calls that would give way to a new one, in the order in which they would.

    One that was never used loses nothing, so it goes before one whose client may yet come back.
    """
    long_ago = time.monotonic() - limits.UNUSED_CALL_SECONDS
    unused = [c for c in calls if c.unused_since is not None and c.unused_since <= long_ago]
    parked = [call for call in calls if call.parked_at is not None]
    return [*unused, *sorted(parked, key=lambda call: call.parked_at or 0)]


def _dialect(socket: WebSocket) -> Ga:
    if (
        socket.scope["path"] == "/v1/duplex"
        or socket.query_params.get("duplex", "").lower() in _YES
    ):
        return Duplex()
    by_header = "realtime=v1" in socket.headers.get("openai-beta", "")
    if by_header or "openai-beta.realtime-v1" in socket.scope["subprotocols"]:
        return Beta()
    dialect = Ga()
    dialect.binary = frames.SUBPROTOCOL in socket.scope["subprotocols"]
    return dialect


def _need(dialect: Ga, settings: Session) -> Need:
    if isinstance(dialect, Video):
        return DRAWER
    return Need(talks=True, sees=bool(settings.watch), model=settings.model)


def _awaits_first_event(query: Mapping[str, str], dialect: Ga) -> bool:
    if query.get("resume", "").lower() in _YES:
        return True
    autostarts = "model" in query and query.get("autostart", "").lower() not in _NO
    return isinstance(dialect, Duplex) and not autostarts


def _turn_away(
    line: WebSocketTransport, dialect: Ga, event: server.ServerEvent, close_code: int
) -> None:
    for each in dialect.encode(event):
        line.send(msgspec.json.encode(each))
    line.hang_up(close_code)
