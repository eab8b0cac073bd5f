"""The routes."""

import time
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from antiphon_gateway.chat.routes import chat_routes
from antiphon_gateway.commands import FrontOptions
from antiphon_gateway.conversation.policy import Policy
from antiphon_gateway.delegates import Delegates
from antiphon_gateway.door import MAGE_ROUTE, Door, http_refusal
from antiphon_gateway.driver import Services
from antiphon_gateway.engine_link import EngineLink
from antiphon_gateway.rest import images, speech, transcriptions
from antiphon_gateway.rest.endpoint import post, refusal
from antiphon_gateway.rest.load import Load
from antiphon_gateway.secret_routes import secret_routes
from antiphon_gateway.secret_store import SecretStore
from antiphon_gateway.studio import studio_routes
from antiphon_gateway.switchboard import Switchboard
from antiphon_gateway.watch_options import WatchOptions
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError

_WEBRTC_ROUTES = ("/v1/realtime", "/v1/realtime/calls", "/v1/realtime/calls/{rest:path}")
_USE_WEBSOCKET = (
    "Antiphon serves WebSocket, not WebRTC or SIP. With @openai/agents-realtime, pass "
    "{transport: 'websocket'} to RealtimeSession; otherwise open a WebSocket to /v1/realtime."
)


def create_app(options: FrontOptions, watch: WatchOptions, engine: EngineLink) -> Starlette:
    started, secrets = int(time.time()), SecretStore()
    services = Services(engine, Delegates(watch, engine), Policy(watch))
    switchboard = Switchboard(services, options.max_sessions, secrets)
    load = Load(engine, options.max_sessions)

    def not_ready() -> Response:
        return http_refusal(503, ErrorCode.ENGINE_UNAVAILABLE, "No engine is ready.")

    async def health(_: Request) -> Response:
        # JoyVL's clients have no other probe.
        return (
            not_ready()
            if watch.interaction and not engine.status
            else JSONResponse({"status": "ok"})
        )

    async def ready(_: Request) -> Response:
        if (status := engine.status) is None:
            return not_ready()
        counts = {"engine_sessions": status.sessions, "engine_tasks": status.tasks}
        return JSONResponse({"status": "ready", "active_sessions": engine.caller_count, **counts})

    async def models(request: Request) -> Response:
        info = load.engine
        drawer = [info.diffusion.model] if info.diffusion and not info.only_draws else []
        card = {"object": "model", "created": started, "owned_by": "antiphon"}
        cards = {name: {"id": name, **card} for name in (info.model, *drawer)}
        if (name := request.path_params.get("model")) is None:
            return JSONResponse({"object": "list", "data": list(cards.values())})
        if name not in cards:
            raise RequestError(ErrorCode.NOT_FOUND, "model: No such model is served.", "model")
        return JSONResponse(cards[name])

    async def voices(_: Request) -> Response:
        return speech.voices(load)

    async def server_load(_: Request) -> Response:
        return JSONResponse({"server_load": load.requests + switchboard.video_count})

    async def realtime(socket: WebSocket) -> None:
        if "call_id" in socket.query_params:
            await socket.send_denial_response(await no_webrtc(socket))
        else:
            await switchboard.connect(socket)

    async def not_a_socket(_: Request) -> Response:
        """A browser hides why a socket was refused, so the SDK asks here."""
        switchboard.check_room()
        return http_refusal(426, ErrorCode.WEBSOCKET_ONLY, "Open a WebSocket to this address.")

    async def no_webrtc(_: HTTPConnection) -> Response:
        return http_refusal(400, ErrorCode.WEBSOCKET_ONLY, _USE_WEBSOCKET)

    origins = [origin.rstrip("/").lower() for origin in options.allow_origin]
    local_only = not options.api_key and not options.no_auth
    open_routes = [
        Route("/health", health),
        Route("/ready", ready),
        *studio_routes(engine, needs_key=bool(options.api_key)),
    ]
    middleware = [
        # Outside the door, so that a page can read why it was refused.
        Middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"]),
        Middleware(
            Door,
            api_key=options.api_key,
            secrets=secrets,
            origins=origins,
            local_only=local_only,
            open_paths={route.path for route in open_routes},
        ),
    ]
    large = limits.SOCKET_MESSAGE_BYTES
    routes = [
        *open_routes,
        Route("/load", server_load),
        Route("/v1/models", models),
        Route("/v1/models/{model:path}", models),
        Route("/v1/audio/voices", voices),
        post("/v1/audio/speech", partial(speech.speak, load)),
        post("/v1/audio/transcriptions", partial(transcriptions.transcribe, load), large),
        post("/v1/images/generations", partial(images.generate, load)),
        post("/v1/images/edits", partial(images.edit, load), large),
        WebSocketRoute("/v1/realtime/video", switchboard.connect_video),
        WebSocketRoute("/v1/realtime", realtime),
        Route("/v1/realtime", not_a_socket),
        WebSocketRoute("/v1/duplex", realtime),
        WebSocketRoute(MAGE_ROUTE, switchboard.connect_mage),
        *chat_routes(services, load, options.max_sessions),
        *secret_routes(secrets, engine),
        *(Route(path, no_webrtc, methods=["POST"]) for path in _WEBRTC_ROUTES),
    ]
    handlers = dict.fromkeys((HTTPException, RequestError), _refuse)
    return Starlette(routes=routes, middleware=middleware, exception_handlers=handlers)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestError):
        return refusal(error)
    assert isinstance(error, HTTPException)
    message = f"There is no route {request.method} {request.url.path[:200]}."
    response = http_refusal(error.status_code, ErrorCode.NOT_FOUND, message)
    response.headers.update(error.headers or {})
    return response
