"""Streams replies as they are made, as server-sent events or as plain bytes."""

from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import msgspec
from starlette.responses import Response, StreamingResponse

from antiphon_gateway.parsing import Json
from antiphon_protocol.errors import RequestError

_T = TypeVar("_T")


async def begun(pieces: AsyncIterator[_T]) -> AsyncIterator[_T]:
    """Waits for the first piece, so that an error before it is raised with its own status."""
    first = await anext(pieces)

    async def whole() -> AsyncIterator[_T]:
        yield first
        async for piece in pieces:
            yield piece

    return whole()


async def event_stream(
    events: AsyncIterator[Json],
    *,
    failure: Callable[[], Json] = dict,
    ends_with_done: bool = False,
) -> Response:
    """Streams events. `failure` gives the fields that an error's event has beside the error."""
    events = await begun(events)

    async def lines() -> AsyncIterator[bytes]:
        try:
            async for event in events:
                yield _line(event)
        except RequestError as error:
            told = {"type": "server_error", "code": error.code, "message": error.message}
            yield _line(failure() | {"error": told | {"param": error.param}})
        if ends_with_done:
            yield b"data: [DONE]\n\n"

    headers = {"Cache-Control": "no-store"}
    return StreamingResponse(lines(), headers=headers, media_type="text/event-stream")


def _line(event: Json) -> bytes:
    name = b"event: %s\n" % event["type"].encode() if "type" in event else b""
    return b"%sdata: %s\n\n" % (name, msgspec.json.encode(event))
