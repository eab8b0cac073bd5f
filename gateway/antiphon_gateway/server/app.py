"""Builds the ASGI app: its services, its middleware and its table of routes."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from antiphon_gateway.api import images, speech, transcriptions
from antiphon_gateway.api.chat.routes import chat_routes
from antiphon_gateway.api.limiter import RequestLimiter
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.state.settings import Defaults
from antiphon_gateway.engines.pool import TALKER, EnginePool
from antiphon_gateway.options import ServerOptions, WatchOptions
from antiphon_gateway.realtime.registry import CallRegistry
from antiphon_gateway.realtime.secret_routes import secret_routes
from antiphon_gateway.realtime.websocket_routes import WebSocketRoutes
from antiphon_gateway.runtime.admission import GracefulShutdown, Quota
from antiphon_gateway.runtime.delegation import DelegationClient
from antiphon_gateway.runtime.driver import Services
from antiphon_gateway.runtime.mcp_servers import McpServers
from antiphon_gateway.server.operator_routes import monitor_routes, probe_routes
from antiphon_gateway.server.studio import studio_routes
from antiphon_gateway.web.auth import MAGE_ROUTE, AuthMiddleware, allowed_origins, credentials_of
from antiphon_gateway.web.client_secrets import SecretStore
from antiphon_gateway.web.endpoint import post
from antiphon_gateway.web.errors import http_refusal, refusal
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError

_WEBRTC_ROUTES = ("/v1/realtime", "/v1/realtime/calls", "/v1/realtime/calls/{rest:path}")
_USE_WEBSOCKET = (
    "Antiphon serves WebSocket, not WebRTC or SIP. With @openai/agents-realtime, pass "
    "{transport: 'websocket'} to RealtimeSession; otherwise open a WebSocket to /v1/realtime."
)


class App(NamedTuple):
    asgi: Starlette
    work_left: Callable[[], int]  # calls and requests, which a graceful shutdown waits for


def create_app(
    options: ServerOptions, watch: WatchOptions, pool: EnginePool, shutdown: GracefulShutdown
) -> App:
    started, secrets = int(time.time()), SecretStore(options.api_key, options.gateway_name)
    defaults = Defaults(options.instructions, options.silence_ms)
    policy = Policy(watch, mcp_servers=tuple(options.mcp_servers), defaults=defaults)
    mcp = McpServers(options.mcp_servers)
    quota = Quota(options.max_sessions, options.max_sessions_per_key, options.max_idle)
    delegates = DelegationClient(watch, pool)
    services = Services(pool, delegates, policy, mcp, shutdown=shutdown, quota=quota)
    registry = CallRegistry(services, secrets, options.gateway_name)
    sockets, limiter = WebSocketRoutes(registry, watch), RequestLimiter(services)

    async def models(request: Request) -> Response:
        infos = [pool.require(TALKER), *(status.info for status in pool.statuses)]
        drawers = [info.diffusion.model for info in infos if info.diffusion and not info.only_draws]
        card = {"object": "model", "created": started, "owned_by": "antiphon"}
        talkers = [name for info in infos for name in (info.model, *info.adapters)]
        cards = {name: {"id": name, **card} for name in (*talkers, *drawers)}
        if (name := request.path_params.get("model")) is None:
            return JSONResponse({"object": "list", "data": list(cards.values())})
        if name not in cards:
            raise RequestError(ErrorCode.NOT_FOUND, "model: No such model is served.", "model")
        return JSONResponse(cards[name])

    async def voices(_: Request) -> Response:
        return speech.voices(limiter)

    async def realtime(socket: WebSocket) -> None:
        if "call_id" in socket.query_params:
            await socket.send_denial_response(await no_webrtc(socket))
        else:
            await sockets.realtime(socket)

    async def not_a_socket(request: Request) -> Response:
        """A browser hides why a socket was refused, so the SDK asks here."""
        registry.check_room(TALKER, credentials_of(request).owner)
        return http_refusal(426, ErrorCode.WEBSOCKET_ONLY, "Open a WebSocket to this address.")

    async def no_webrtc(_: HTTPConnection) -> Response:
        return http_refusal(400, ErrorCode.WEBSOCKET_ONLY, _USE_WEBSOCKET)

    origins = allowed_origins(options)
    open_routes = [
        *probe_routes(services),
        *studio_routes(pool, needs_key=bool(options.api_key)),
    ]
    middleware = [
        # Outside authentication, so that a page can read why it was refused.
        Middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"]),
        Middleware(AuthMiddleware, options, secrets, {route.path for route in open_routes}),
    ]
    large = limits.SOCKET_MESSAGE_BYTES
    translate = partial(transcriptions.transcribe, translate=True)
    routes = [
        *open_routes,
        *monitor_routes(services, registry, limiter),
        Route("/v1/models", models),
        Route("/v1/models/{model:path}", models),
        Route("/v1/audio/voices", voices),
        post("/v1/audio/speech", partial(speech.speak, limiter)),
        post("/v1/audio/transcriptions", partial(transcriptions.transcribe, limiter), large),
        post("/v1/audio/translations", partial(translate, limiter), large),
        post("/v1/images/generations", partial(images.generate, limiter)),
        post("/v1/images/edits", partial(images.edit, limiter), large),
        WebSocketRoute("/v1/realtime/video", sockets.video),
        WebSocketRoute("/v1/realtime", realtime),
        Route("/v1/realtime", not_a_socket),
        WebSocketRoute("/v1/duplex", realtime),
        WebSocketRoute(MAGE_ROUTE, sockets.mage),
        *chat_routes(services, limiter),
        *secret_routes(secrets, pool, policy),
        *(Route(path, no_webrtc, methods=["POST"]) for path in _WEBRTC_ROUTES),
    ]
    handlers = dict.fromkeys((HTTPException, RequestError), _refuse)
    asgi = Starlette(routes=routes, middleware=middleware, exception_handlers=handlers)
    return App(asgi, lambda: registry.call_count + len(limiter.requests))


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestError):
        return refusal(error)
    assert isinstance(error, HTTPException)
    message = f"There is no route {request.method} {request.url.path[:200]}."
    response = http_refusal(error.status_code, ErrorCode.NOT_FOUND, message)
    response.headers.update(error.headers or {})
    return response
