"""Builds the ASGI app: its services, its middleware and its table of routes."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute

from antiphon_gateway.api import images, speech, transcriptions
from antiphon_gateway.api.chat.routes import chat_routes
from antiphon_gateway.api.limiter import RequestLimiter
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.state.settings import Defaults
from antiphon_gateway.engines.pool import TALKER, EnginePool
from antiphon_gateway.options import ServerOptions, WatchOptions
from antiphon_gateway.realtime.registry import CallRegistry
from antiphon_gateway.realtime.routes.calls import call_routes
from antiphon_gateway.realtime.routes.secrets import secret_routes
from antiphon_gateway.realtime.routes.websocket import WebSocketRoutes
from antiphon_gateway.realtime.webrtc_workers import Workers
from antiphon_gateway.runtime.admission import GracefulShutdown, Quota
from antiphon_gateway.runtime.agents import load_agents
from antiphon_gateway.runtime.delegation import DelegationClient
from antiphon_gateway.runtime.driver import Services
from antiphon_gateway.runtime.mcp_servers import McpServers
from antiphon_gateway.runtime.metrics import Metrics
from antiphon_gateway.runtime.record_writer import RecordWriter
from antiphon_gateway.server.operator_routes import monitor_routes, probe_routes
from antiphon_gateway.server.studio import choices_route, studio_routes
from antiphon_gateway.web.auth import MAGE_ROUTE, AuthMiddleware, allowed_origins, credentials_of
from antiphon_gateway.web.client_secrets import SecretStore
from antiphon_gateway.web.endpoint import post
from antiphon_gateway.web.errors import http_refusal, refusal
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.process.options import LogOptions
from antiphon_protocol.webrtc_link import Setup


class App(NamedTuple):
    asgi: Starlette
    work_left: Callable[[], int]  # calls and requests, which a graceful shutdown waits for
    close: Callable[[], None]


def create_app(
    options: ServerOptions,
    watch: WatchOptions,
    pool: EnginePool,
    shutdown: GracefulShutdown,
    logs: LogOptions | None = None,
) -> App:
    started = int(time.time())
    secrets = SecretStore(options.keys, options.gateway_name, options.named_keys)
    defaults = Defaults(options.instructions, options.silence_ms)
    agents = load_agents(options, secrets.key_names)
    policy = Policy(watch, mcp_servers=tuple(options.mcp_servers), defaults=defaults, agents=agents)
    mcp = McpServers(options.mcp_servers)
    quota = Quota(options.max_sessions, options.max_sessions_per_key, options.max_idle)
    delegates = DelegationClient(watch, pool)
    records = None
    if options.records:
        records = RecordWriter(options.records, keeps_sound=options.record_audio)
    metrics = Metrics(secrets.key_names)
    services = Services(pool, delegates, policy, mcp, metrics, shutdown, quota, records)
    workers = Workers(_webrtc_setup(options, logs or LogOptions()))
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

    async def not_a_socket(request: Request) -> Response:
        """A browser hides why a socket was refused, so the SDK asks here."""
        registry.check_room(TALKER, credentials_of(request).owner)
        return http_refusal(
            426, ErrorCode.UNSUPPORTED_TRANSPORT, "Open a WebSocket to this address."
        )

    def close() -> None:
        registry.close()
        if records:
            records.close()

    origins = allowed_origins(options)
    open_routes = [
        *probe_routes(services),
        *studio_routes(pool, needs_key=bool(options.keys)),
    ]
    middleware = [
        # Outside authentication, so that a page can read why it was refused.
        Middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Location"],
        ),
        Middleware(AuthMiddleware, options, secrets, {route.path for route in open_routes}),
    ]
    large = limits.SOCKET_MESSAGE_BYTES
    translate = partial(transcriptions.transcribe, translate=True)
    routes = [
        *open_routes,
        *monitor_routes(services, registry, limiter, workers),
        choices_route(pool, policy),
        Route("/v1/models", models),
        Route("/v1/models/{model:path}", models),
        Route("/v1/audio/voices", voices),
        post("/v1/audio/speech", partial(speech.speak, limiter)),
        post("/v1/audio/transcriptions", partial(transcriptions.transcribe, limiter), large),
        post("/v1/audio/translations", partial(translate, limiter), large),
        post("/v1/images/generations", partial(images.generate, limiter)),
        post("/v1/images/edits", partial(images.edit, limiter), large),
        WebSocketRoute("/v1/realtime/video", sockets.video),
        WebSocketRoute("/v1/realtime", sockets.realtime),
        Route("/v1/realtime", not_a_socket),
        WebSocketRoute("/v1/duplex", sockets.realtime),
        WebSocketRoute(MAGE_ROUTE, sockets.mage),
        *chat_routes(services, limiter),
        *secret_routes(secrets, pool, policy),
        *call_routes(registry, workers),
    ]
    handlers = dict.fromkeys((HTTPException, RequestError), _refuse)
    asgi = Starlette(routes=routes, middleware=middleware, exception_handlers=handlers)
    return App(asgi, lambda: registry.call_count + len(limiter.requests), close)


def _webrtc_setup(options: ServerOptions, logs: LogOptions) -> Setup:
    turn = options.turn_url, options.turn_username, options.turn_password
    return Setup(logs, options.webrtc_address, options.webrtc_port_range, options.stun_url, *turn)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestError):
        return refusal(error)
    assert isinstance(error, HTTPException)
    message = f"There is no route {request.method} {request.url.path[:200]}."
    response = http_refusal(error.status_code, ErrorCode.NOT_FOUND, message)
    response.headers.update(error.headers or {})
    return response
