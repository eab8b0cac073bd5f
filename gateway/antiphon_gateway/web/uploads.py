"""Reads a request's body within its bounds of size and time."""

import asyncio
from collections import Counter
from typing import ClassVar

from starlette.requests import Request

from antiphon_gateway.runtime.admission import has_room
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError


class Upload:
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
