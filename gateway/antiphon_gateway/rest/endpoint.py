"""What every POST route has: a bounded body, errors in one shape, and an end if the client goes."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from antiphon_gateway.door import http_refusal, retry_hint
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError

_STATUSES = {
    ErrorCode.MODEL_NOT_LOADED: 404,
    ErrorCode.NOT_FOUND: 404,
    ErrorCode.RATE_LIMITED: 429,
    ErrorCode.ENGINE_ERROR: 500,
    ErrorCode.SERVER_FULL: 503,
    ErrorCode.ENGINE_UNAVAILABLE: 503,
}


class Posted(Request):
    def __init__(self, scope: Scope, receive: Receive) -> None:
        super().__init__(scope, receive)
        self.data = b""
        self.exits = contextlib.AsyncExitStack()  # unwound after the last byte, or a disconnect
        self.flat_errors = False  # JoyVL's clients expect a string


Answer = Callable[[Posted], Awaitable[Response]]


def post(path: str, answer: Answer, most_bytes: int = limits.MIB) -> Route:
    return Route(path, _Endpoint(answer, most_bytes), methods=["POST"], name=path)


def json_response(body: object, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), headers=headers, media_type="application/json")


class _Endpoint:
    def __init__(self, answer: Answer, most_bytes: int) -> None:
        self._answer, self._most_bytes = answer, most_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            data = await self._read(Request(scope, receive))
        except ClientDisconnect:
            return
        if data is None:
            message = f"The body is larger than the limit of {self._most_bytes} bytes."
            await http_refusal(413, ErrorCode.TOO_LARGE, message)(scope, receive, send)
            return
        # With the body read, all that is left to receive is the disconnect.
        gone = asyncio.ensure_future(receive())
        work = asyncio.create_task(self._serve(scope, data, send))
        try:
            await asyncio.wait([gone, work], return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            work.cancel()
            await asyncio.wait([work])
        if not work.cancelled():
            work.result()

    async def _read(self, request: Request) -> bytes | None:
        size, pieces = 0, []
        if int(request.headers.get("content-length", 0)) > self._most_bytes:
            return None
        async for piece in request.stream():
            pieces.append(piece)
            if (size := size + len(piece)) > self._most_bytes:
                return None
        return b"".join(pieces)

    async def _serve(self, scope: Scope, data: bytes, send: Send) -> None:
        again: asyncio.Queue[Message] = asyncio.Queue()
        again.put_nowait({"type": "http.request", "body": data})
        request = Posted(scope, again.get)
        request.data = data
        async with request.exits:
            try:
                response = await self._answer(request)
            except RequestError as error:
                response = refusal(error, flat=request.flat_errors)
            # A file that fails midway is left unfinished, so that no client takes it for whole.
            with contextlib.suppress(RequestError):
                await response(scope, again.get, send)


def refusal(error: RequestError, *, flat: bool = False) -> Response:
    status = _STATUSES.get(error.code, 400)
    if not flat:
        return http_refusal(status, error.code, error.message, error.param)
    response = json_response({"error": error.message, "code": error.code}, retry_hint(status))
    response.status_code = status
    return response
