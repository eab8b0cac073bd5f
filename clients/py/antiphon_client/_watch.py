"""Watches a file or a camera to its end, through losses of the camera and of the server."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from antiphon_client._async import AsyncSession, connect
from antiphon_client._camera import Frame, SourceFailed, frames_of
from antiphon_client._connection import ConnectionFailed
from antiphon_client.internal.address import DEFAULT_URL, realtime_url
from antiphon_protocol import server_events as server
from antiphon_protocol.items import Message, OutputText, Response
from antiphon_protocol.session import WatchRequest

_RETRY_SECONDS = 2.0
_ANSWER_SECONDS = 300.0  # for one frame; the server may be starting a new engine


@dataclass(frozen=True)
class Alert:
    text: str  # the request itself, if the model had no words for it
    score: float | None
    timestamp_ms: int
    frame: bytes  # a JPEG
    request_id: str | None = None


@dataclass(frozen=True)
class Trouble:
    kind: Literal["source_lost", "source_back", "server_lost", "server_back", "server_error"]
    message: str


News = server.WatchDecision | server.WatchDelegation | Alert | Trouble
Requests = Sequence[str | dict[str, Any] | WatchRequest]


def numbered(requests: Requests) -> list[WatchRequest]:
    """Returns the requests as the server takes them. Words alone get their place as an id."""
    return [
        WatchRequest(id=str(at), query=each)
        if isinstance(each, str)
        else msgspec.convert(each, WatchRequest)
        for at, each in enumerate(requests, start=1)
    ]


async def watch(
    source: str,
    request: str | Requests,
    *,
    url: str = DEFAULT_URL,
    api_key: str | None = None,
    fps: float = 1.0,
    on_frame: Callable[[Frame], None] | None = None,
    on_requests: Callable[[server.WatchRequests], None] | None = None,
    waits_for_source: bool = False,
    **settings: Any,
) -> AsyncGenerator[News]:
    """Watch a file or a camera, and yield what happens.

    `settings` are those of `session.watch`. Each frame is sent once the last has been judged.
    A source that fails from the start raises `SourceFailed`, unless it is a camera and
    `waits_for_source` is set. A server that does so, or that refuses a request, raises
    `ConnectionFailed`.
    """
    if not 0 < fps < 1_000:
        raise ValueError("fps must be above 0 and below 1,000.")
    item: Frame | SourceFailed | None = None  # kept until it has been judged
    has_worked = server_lost = source_lost = False
    present, last_ms = set[str | None](), -1
    if isinstance(request, str):
        settings = {"query": request, **settings}
    else:
        settings = {"requests": msgspec.to_builtins(numbered(request)), **settings}
    async with contextlib.aclosing(frames_of(source, fps, waits=waits_for_source)) as frames:
        while True:
            try:
                async with connect(realtime_url(url, "intent=watch"), api_key=api_key) as session:
                    watching = _Watching(session, present, on_requests)
                    await watching.begin(settings)
                    if server_lost:
                        yield Trouble("server_back", "The server is back.")
                    has_worked, server_lost = True, False
                    while item := item or await anext(frames, None):
                        if source_lost != (source_lost := isinstance(item, SourceFailed)):
                            back = Trouble("source_back", "The source is back.")
                            yield Trouble("source_lost", str(item)) if source_lost else back
                        if isinstance(item, Frame):
                            if on_frame and item.ms != last_ms:  # one is sent again after a loss
                                on_frame(item)
                            last_ms = item.ms
                            async for news in watching.judge(item):
                                yield news
                        item = None
                    async for news in watching.finish():
                        yield news
                    return
            except (ConnectionFailed, TimeoutError) as error:
                if not has_worked or isinstance(error, _Refused):
                    raise
                if not server_lost:
                    yield Trouble("server_lost", str(error) or "The server does not answer.")
                server_lost = True
                await asyncio.sleep(_RETRY_SECONDS)


class _Refused(ConnectionFailed):
    def __init__(self, error: server.ErrorDetail) -> None:
        super().__init__(f"The server refused to watch: {error.message}")


class _Watching:
    """One session. `present` has the requests whose things have been told of, and are in view."""

    def __init__(
        self,
        session: AsyncSession,
        present: set[str | None],
        on_requests: Callable[[server.WatchRequests], None] | None,
    ) -> None:
        self._session, self._present, self._known = session, present, set(present)
        self._on_requests = on_requests
        self._frames: deque[Frame] = deque(maxlen=16)  # an alert may come after the next is sent
        self._texts: dict[str, str] = {}
        self._due: set[str | None] = set()  # requests whose remarks are to come
        self._is_judged = self._responding = self._fenced = False
        self._delegated = 0  # whose results have not been told

    async def begin(self, settings: dict[str, Any]) -> None:
        self._texts["query"] = settings.get("query", "")
        await self._session.update(output_modalities=["text"], watch=settings)
        while not isinstance(event := await self._session.receive(), server.SessionUpdated):
            if isinstance(event, server.Error):
                raise ConnectionFailed(f"The server refused to watch: {event.error.message}")

    async def judge(self, frame: Frame) -> AsyncGenerator[News]:
        self._frames.append(frame)
        self._is_judged = False
        await self._session.append_frame(frame.jpeg, timestamp_ms=frame.ms)
        while not self._is_judged:
            if news := await self._next():
                yield news
        async for news in self._drain(lambda: bool(self._due)):
            yield news
        self._known.clear()

    def finish(self) -> AsyncGenerator[News]:
        return self._drain(lambda: bool(self._delegated))

    async def _drain(self, waits: Callable[[], bool]) -> AsyncGenerator[News]:
        await self._session.update()  # its answer follows whatever the last frame has begun
        self._fenced = False
        while waits() or self._responding or not self._fenced:
            if news := await self._next():
                yield news

    async def _next(self) -> News | None:
        async with asyncio.timeout(_ANSWER_SECONDS):
            event = await self._session.receive()
        match event:
            case server.WatchRequests():
                self._texts |= {r.id: r.query or r.question or "" for r in event.requests}
                if self._on_requests:
                    self._on_requests(event)
            case server.WatchDecision():
                self._is_judged |= event.timestamp_ms == self._frames[-1].ms
                if event.action != "silence":
                    self._due.add(event.request_id)
                    self._present.add(event.request_id)
                elif (event.score or 0) < event.threshold / 2:
                    self._present.discard(event.request_id)
                return event
            case server.WatchDelegation():
                self._delegated += event.status == "submitted"
                return event
            case server.SessionUpdated():
                self._fenced = True
            case server.ResponseCreated():
                self._responding = True
            case server.ResponseDone():
                return self._told(event.response)
            case server.Error() if (event.error.param or "").startswith("session.watch"):
                if event.error.code == "invalid_value":
                    raise _Refused(event.error)
                raise ConnectionFailed(event.error.message)
            case server.Error():
                self._is_judged |= event.error.param == "image"
                return Trouble("server_error", event.error.message)
        return None

    def _told(self, response: Response) -> Alert | None:
        about, self._responding = response.metadata or {}, False
        trigger, name = about.get("antiphon_watch"), about.get("request_id")
        if trigger == "blind" or (response.status == "failed" and trigger == "gate"):
            return None  # a lost source is told of here, and the server makes an alert again
        self._delegated = max(0, self._delegated - (trigger == "delegation"))
        if trigger == "gate":
            self._due.discard(name)
            if name in self._known:
                return None
        parts = (p for item in response.output if isinstance(item, Message) for p in item.content)
        text = "".join(part.text for part in parts if isinstance(part, OutputText)).strip()
        score = float(about["score"]) if "score" in about else None
        ms = float(about.get("timestamp_ms", -1))
        frame = next((each for each in self._frames if each.ms == ms), self._frames[-1])
        return Alert(
            text or self._texts.get(name or "query", ""), score, frame.ms, frame.jpeg, name
        )
