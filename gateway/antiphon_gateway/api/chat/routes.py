"""Routes a chat request to text, pictures or a tick, and serves JoyVL's other routes."""

import contextlib
import secrets
import typing
from collections import defaultdict

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from antiphon_gateway.api.chat import pictures, text
from antiphon_gateway.api.chat.audio import ChatAudio, Transcripts, wants_sound
from antiphon_gateway.api.chat.bodies import ChatBody, PersonaBody, SessionBody
from antiphon_gateway.api.chat.completions import completion
from antiphon_gateway.api.chat.joyvl import Key, TickSessions
from antiphon_gateway.api.chat.messages import Messages
from antiphon_gateway.api.limiter import RequestLimiter
from antiphon_gateway.conversation.state.engine_requests import require_diffusion, require_language
from antiphon_gateway.engines.pool import DRAWER, WATCHER, Need
from antiphon_gateway.parsing import Json, decoded
from antiphon_gateway.runtime.driver import Services
from antiphon_gateway.web.auth import credentials_of
from antiphon_gateway.web.endpoint import BufferedRequest, json_response, post
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import Persona

_SESSION_HEADERS = ("x-streaming-session", "x-session-id")


def chat_routes(services: Services, limiter: RequestLimiter) -> list[Route]:
    ticks, transcripts_of = TickSessions(services), defaultdict[int, Transcripts](Transcripts)

    async def chat(request: BufferedRequest) -> Response:
        request.flat_errors = services.policy.options.interaction or bool(_named(request))
        body = decoded(request.data, ChatBody)
        if request.flat_errors or body.session_id:
            return await tick(request, body)
        if pictures.wants_pictures(body, limiter.engine(Need(model=body.model))):
            return await draw(request, body)
        need = Need(talks=True, model=body.model)
        require_language(engine := limiter.engine(need))
        await limiter.admit(request)
        jobs, transcripts = (
            limiter.jobs(request, need),
            transcripts_of[credentials_of(request).owner],
        )
        pieces = text.answer(services, request, body, Messages(jobs, transcripts))
        chat_audio = ChatAudio(body, jobs, transcripts) if wants_sound(body) else None
        return await completion(_new_id("chatcmpl"), engine.model, body, pieces, chat_audio)

    async def tick(request: BufferedRequest, body: ChatBody) -> Response:
        request.flat_errors = True
        require_language(engine := limiter.engine(WATCHER))
        limiter.count(request)
        pieces = contextlib.aclosing(ticks.tick(_key(request, body), body))
        entered = await request.exits.enter_async_context(pieces)
        return await completion(_new_id("intchat"), engine.model, body, entered)

    async def draw(request: BufferedRequest, body: ChatBody) -> Response:
        model = require_diffusion(engine := limiter.engine(DRAWER)).model
        (drawing := pictures.drawing_of(body, decoded(request.data, Json))).check(engine)
        await limiter.admit(request)
        pieces = pictures.pieces_of(drawing.run(limiter.jobs(request, DRAWER)))
        return await completion(_new_id("chatcmpl"), model, body, pieces)

    async def reset(request: BufferedRequest) -> Response:
        request.flat_errors = True
        await ticks.reset(_key(request, decoded(request.data, SessionBody)))
        return json_response({"status": "reset"})

    async def persona(request: BufferedRequest) -> Response:
        request.flat_errors = True
        body = decoded(request.data, PersonaBody)
        if (name := body.persona or "default") not in typing.get_args(Persona):
            return json_response({"status": "unknown_persona"})
        await ticks.set_persona(_key(request, body), name)
        return json_response({"status": "ok"})

    return [
        post("/v1/chat/completions", chat, limits.SOCKET_MESSAGE_BYTES),
        post("/reset", reset),
        post("/v1/streaming/reset", reset),
        post("/v1/streaming/persona", persona),
    ]


def _new_id(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(16)}"


def _named(request: Request) -> str | None:
    return next(filter(None, map(request.headers.get, _SESSION_HEADERS)), None)


def _key(request: Request, body: SessionBody) -> Key:
    """Clients that give no id share a session only if they share an address."""
    name = _named(request) or body.session_id or body.user or "default"
    if len(name) > limits.NAME_CHARS:
        message = f"session_id: The limit is {limits.NAME_CHARS} characters, in a header too."
        raise RequestError(ErrorCode.TOO_LARGE, message, "session_id")
    address = request.client.host if request.client and name == "default" else ""
    credentials = credentials_of(request)
    return Key(credentials.owner, address, name, credentials.cache_salt, credentials.key_name)
