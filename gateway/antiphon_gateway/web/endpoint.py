"""Gives every POST route a bounded body, errors in one shape, and an end if the client goes."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import ClassVar

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from antiphon_gateway.runtime.admission import has_room
from antiphon_gateway.web.auth import credentials_of
from antiphon_gateway.web.errors import http_refusal, refusal
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError


class _Upload:
    _held: ClassVar = Counter[int]()  # bytes in this process, by owner

    def __init__(self, most_bytes: int, owner: int) -> None:
        self._most_bytes, self._owner, self._size = most_bytes, owner, 0

    async def read(self, request: Request) -> bytes:
        self._check(int(request.headers.get("content-length", 0)))
        pieces, clock = [], asyncio.get_running_loop().time
        began = clock()
        try:
            async with asyncio.timeout(limits.BODY_PAUSE_SECONDS) as deadline:
                async for piece in request.stream():
                    pieces.append(piece)
                    self._count(len(piece))
                    earned = began + self._size / limits.SLOWEST_BODY_BYTES_A_SECOND
                    deadline.reschedule(min(earned, clock()) + limits.BODY_PAUSE_SECONDS)
        except TimeoutError:
            message = f"The body came too slowly, and was given up after {self._size} bytes."
            raise RequestError(ErrorCode.REQUEST_TIMEOUT, message) from None
        return b"".join(pieces)

    def close(self) -> None:
        self._held[self._owner] -= self._size

    def _count(self, size: int) -> None:
        self._size += size
        self._held[self._owner] += size
        self._check(self._size)
        if not has_room(self._held, self._owner, limits.BODIES_BYTES):
            message = f"The server already holds {limits.BODIES_BYTES} bytes of requests."
            raise RequestError(ErrorCode.SERVER_FULL, message)

    def _check(self, size: int) -> None:
        if size > self._most_bytes:
            message = f"The body is larger than the limit of {self._most_bytes} bytes."
            raise RequestError(ErrorCode.TOO_LARGE, message)


class BufferedRequest(Request):
    """This is a request whose whole body has been read into `data`."""

    def __init__(self, scope: Scope, receive: Receive) -> None:
        super().__init__(scope, receive)
        self.data = b""
        self.exits = contextlib.AsyncExitStack()  # unwound after the last byte, or a disconnect
        self.flat_errors = False  # JoyVL's clients expect a string


Answer = Callable[[BufferedRequest], Awaitable[Response]]


def post(path: str, answer: Answer, most_bytes: int = limits.BODY_BYTES) -> Route:
    return Route(path, _Endpoint(answer, most_bytes), methods=["POST"], name=path)


def json_response(body: object, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body), headers=headers, media_type="application/json")


class _Endpoint:
    def __init__(self, answer: Answer, most_bytes: int) -> None:
        self._answer, self._most_bytes = answer, most_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with contextlib.closing(_Upload(self._most_bytes, credentials_of(request).owner)) as upload:
            try:
                data = await upload.read(request)
            except ClientDisconnect:
                return
            except RequestError as error:
                await _refused_body(error)(scope, receive, send)
            else:
                await self._serve_while_there(scope, data, receive, send)

    async def _serve_while_there(
        self, scope: Scope, data: bytes, receive: Receive, send: Send
    ) -> None:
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

    async def _serve(self, scope: Scope, data: bytes, send: Send) -> None:
        again: asyncio.Queue[Message] = asyncio.Queue()
        again.put_nowait({"type": "http.request", "body": data})
        request = BufferedRequest(scope, again.get)
        request.data = data
        async with request.exits:
            try:
                response = await self._answer(request)
            except RequestError as error:
                response = refusal(error, flat=request.flat_errors)
            # A file that fails midway is left unfinished, so that no client takes it for whole.
            with contextlib.suppress(RequestError):
                await response(scope, again.get, send)


def _refused_body(error: RequestError) -> Response:
    if error.code is ErrorCode.TOO_LARGE:
        return http_refusal(413, error.code, error.message)
    return refusal(error)
