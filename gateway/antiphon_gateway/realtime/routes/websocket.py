"""Accepts each WebSocket: picks its dialect, and asks the registry for its call."""

import asyncio
from collections import Counter

from starlette.websockets import WebSocket, WebSocketDisconnect

from antiphon_gateway.conversation.input.events import Unreadable
from antiphon_gateway.conversation.state.outbox import refusal
from antiphon_gateway.dialects.base import YES, Dialect
from antiphon_gateway.dialects.beta import Beta
from antiphon_gateway.dialects.duplex import Duplex
from antiphon_gateway.dialects.ga import Ga, type_of
from antiphon_gateway.dialects.mage import Mage
from antiphon_gateway.dialects.video import Video
from antiphon_gateway.options import WatchOptions
from antiphon_gateway.realtime.call import Call, tell
from antiphon_gateway.realtime.registry import CallRegistry
from antiphon_gateway.realtime.websocket import WebSocketTransport
from antiphon_gateway.runtime.admission import has_room
from antiphon_gateway.web import errors
from antiphon_gateway.web.auth import credentials_of
from antiphon_protocol import frames, limits
from antiphon_protocol.client_events import SessionResume
from antiphon_protocol.errors import ErrorCode, RequestError


class WebSocketRoutes:
    def __init__(self, registry: CallRegistry, options: WatchOptions) -> None:
        self._registry, self._options = registry, options
        self._unopened = Counter[int]()  # sockets that have yet to name their session, by owner

    async def realtime(self, socket: WebSocket) -> None:
        if "call_id" in socket.query_params:
            await self._join(socket, socket.query_params["call_id"])
        else:
            await self._accept(socket, _realtime_dialect(socket))

    async def mage(self, socket: WebSocket) -> None:
        name, scores = socket.query_params.get("session_id"), socket.query_params.get("scores")
        await self._accept(socket, Mage(name, self._options, scores=scores in YES))

    async def video(self, socket: WebSocket) -> None:
        await self._accept(socket, Video())

    async def _join(self, socket: WebSocket, call_id: str) -> None:
        dialect, transport = Ga(), WebSocketTransport(socket)
        dialect.binary = frames.SUBPROTOCOL in socket.scope["subprotocols"]
        try:
            call = self._registry.find(call_id, credentials_of(socket))
            if not isinstance(call.dialect, Ga):
                cause = "call_id: That session has none of the Realtime API's events."
                raise RequestError(ErrorCode.INVALID_VALUE, cause, "call_id")
            call.add_sideband(transport, dialect)
        except RequestError as error:
            return await socket.send_denial_response(errors.refusal(error))
        try:
            await socket.accept(dialect.subprotocol(socket.scope["subprotocols"]))
            await transport.run()
        finally:
            call.transport_closed(transport)

    async def _accept(self, socket: WebSocket, dialect: Dialect) -> None:
        query, credentials = socket.query_params, credentials_of(socket)
        transport, waits, call = WebSocketTransport(socket), dialect.awaits_first_event(query), None
        if waits and not has_room(self._unopened, credentials.owner, limits.UNOPENED_SOCKETS, 1):
            message = f"{self._unopened.total()} sockets have yet to send their first event."
            response = errors.http_refusal(503, ErrorCode.SERVER_FULL, message)
            return await socket.send_denial_response(response)
        try:
            # Begun before the handshake, so that it counts towards the limit from the first await.
            call = None if waits else self._registry.begin(transport, dialect, credentials, query)
        except RequestError as error:
            if dialect.refuses_by_http:
                return await socket.send_denial_response(errors.refusal(error))
            _refuse(transport, dialect, error, None)
        try:
            await socket.accept(dialect.subprotocol(socket.scope["subprotocols"]))
            if waits:
                call = await self._answer_first_event(socket, transport, dialect)
            elif call and dialect.opening_event:
                call.receive(dialect.opening_event)
            await transport.run()
        except WebSocketDisconnect:
            pass
        finally:
            if call:
                call.transport_closed(transport)

    async def _answer_first_event(
        self, socket: WebSocket, transport: WebSocketTransport, dialect: Dialect
    ) -> Call | None:
        event_id, credentials = None, credentials_of(socket)
        try:
            message = await self._first_message(transport, credentials.owner)
            if type_of(message) == "session.resume":
                (request,) = Ga().decode(message)
                event_id = request.event_id
                if isinstance(request, Unreadable):
                    cause = request.error
                    raise RequestError(ErrorCode.INVALID_RESUME, cause.message, cause.param)
                assert isinstance(request, SessionResume)
                return self._registry.resume(transport, dialect, credentials, request)
            call = self._registry.begin(transport, dialect, credentials, socket.query_params)
            call.receive(message)
            return call
        except TimeoutError:
            cause_text = f"No event came within {limits.FIRST_EVENT_SECONDS:.0f} seconds."
            error = RequestError(ErrorCode.CONFIG_TIMEOUT, cause_text)
        except RequestError as raised:
            error = raised
        _refuse(transport, dialect, error, event_id)
        return None

    async def _first_message(self, transport: WebSocketTransport, owner: int) -> str | bytes:
        self._unopened[owner] += 1
        try:
            return await asyncio.wait_for(transport.next_message(), limits.FIRST_EVENT_SECONDS)
        finally:
            self._unopened[owner] -= 1


def _realtime_dialect(socket: WebSocket) -> Dialect:
    path, offered = socket.scope["path"], socket.scope["subprotocols"]
    if path == "/v1/duplex" or socket.query_params.get("duplex", "").lower() in YES:
        return Duplex()
    by_header = "realtime=v1" in socket.headers.get("openai-beta", "")
    if by_header or "openai-beta.realtime-v1" in offered:
        return Beta()
    dialect = Ga(binary=frames.SUBPROTOCOL in offered)
    # A stranger's secret must not open more sessions than the server holds calls.
    is_watch = socket.query_params.get("intent") == "watch"
    dialect.only_watches = is_watch and not credentials_of(socket).secret
    return dialect


def _refuse(
    transport: WebSocketTransport, dialect: Dialect, error: RequestError, event_id: str | None
) -> None:
    tell(transport, dialect, refusal(error, event_id))
    transport.close(dialect.close_code(error))
