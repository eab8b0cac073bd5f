"""Watches a file or a camera to its end, through losses of the camera and of the server."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any, Literal

from antiphon_client._async import AsyncSession, connect
from antiphon_client._camera import Frame, SourceFailed, frames_of
from antiphon_client._connection import ConnectionFailed
from antiphon_client.internal.address import DEFAULT_URL
from antiphon_protocol import server_events as server
from antiphon_protocol.items import Message, OutputText, Response

_RETRY_SECONDS = 2.0
_ANSWER_SECONDS = 300.0  # for one frame; the server may be starting a new engine


@dataclass(frozen=True)
class Alert:
    text: str  # the request itself, if the model had no words for it
    score: float | None
    timestamp_ms: int
    frame: bytes  # a JPEG


@dataclass(frozen=True)
class Trouble:
    kind: Literal["source_lost", "source_back", "server_lost", "server_back", "server_error"]
    message: str


News = server.WatchDecision | server.WatchDelegation | Alert | Trouble


async def watch(
    source: str,
    request: str,
    *,
    url: str = DEFAULT_URL,
    api_key: str | None = None,
    fps: float = 1.0,
    **settings: Any,
) -> AsyncGenerator[News]:
    """Watch a file or a camera, and yield what happens.

    `settings` are those of `session.watch`. Each frame is sent once the last has been judged.


    A source or a server that fails from the start raises `SourceFailed` or `ConnectionFailed`.
    """
    if not 0 < fps < 1_000:
        raise ValueError("fps must be above 0 and below 1,000.")
    item: Frame | SourceFailed | None = None  # kept until it has been judged
    has_worked = server_lost = source_lost = was_present = False
    async with contextlib.aclosing(frames_of(source, fps)) as frames:
        while True:
            try:
                async with connect(url, api_key=api_key) as session:
                    watching = _Watching(session, request, knows=server_lost and was_present)
                    await watching.begin(settings)
                    if server_lost:
                        yield Trouble("server_back", "The server is back.")
                    has_worked, server_lost = True, False
                    while item := item or await anext(frames, None):
                        if source_lost != (source_lost := isinstance(item, SourceFailed)):
                            back = Trouble("source_back", "The source is back.")
                            yield Trouble("source_lost", str(item)) if source_lost else back
                        if isinstance(item, Frame):
                            async for news in watching.judge(item):
                                yield news
                        item, was_present = None, watching.is_present
                    async for news in watching.finish():
                        yield news
                    return
            except (ConnectionFailed, TimeoutError) as error:
                if not has_worked:
                    raise
                if not server_lost:
                    yield Trouble("server_lost", str(error) or "The server does not answer.")
                server_lost = True
                await asyncio.sleep(_RETRY_SECONDS)


class _Watching:
    """One session. With `knows`, the last session had already told of what is in view."""

    def __init__(self, session: AsyncSession, request: str, *, knows: bool) -> None:
        self._session, self._request, self._knows = session, request, knows
        self._frame = Frame(0, b"")
        self._decision: server.WatchDecision | None = None
        self._responding = self._remark_due = self._was_refused = self._fenced = False
        self._delegated = 0  # whose results have not been told
        self.is_present = knows

    async def begin(self, settings: dict[str, Any]) -> None:
        await self._session.update(
            output_modalities=["text"], watch={"query": self._request, **settings}
        )
        while not isinstance(event := await self._session.receive(), server.SessionUpdated):
            if isinstance(event, server.Error):
                raise ConnectionFailed(f"The server refused to watch: {event.error.message}")

    async def judge(self, frame: Frame) -> AsyncGenerator[News]:
        self._frame, self._decision = frame, None
        await self._session.append_frame(frame.jpeg, timestamp_ms=frame.ms)
        while self._decision is None or self._remark_due or self._responding:
            if news := await self._next():
                yield news
            if isinstance(news, Trouble) and self._was_refused:
                return
        self._knows = False

    async def finish(self) -> AsyncGenerator[News]:
        await self._session.update()  # its answer follows whatever the last frame has begun
        self._fenced = False
        while self._delegated or self._responding or not self._fenced:
            if news := await self._next():
                yield news

    async def _next(self) -> News | None:
        async with asyncio.timeout(_ANSWER_SECONDS):
            event = await self._session.receive()
        match event:
            case server.WatchDecision():
                self._decision, self._remark_due = event, event.action != "silence"
                told = self.is_present or self._remark_due
                self.is_present = told and (event.score or 0) >= event.threshold / 2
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
            case server.Error():
                self._was_refused = event.error.param == "image"
                return Trouble("server_error", event.error.message)
        return None

    def _told(self, response: Response) -> Alert | None:
        about, self._responding = response.metadata or {}, False
        trigger = about.get("antiphon_watch")
        if response.status == "failed" and trigger == "gate":
            return None  # the server makes it again
        self._remark_due = self._remark_due and trigger != "gate"
        self._delegated = max(0, self._delegated - (trigger == "delegation"))
        if trigger == "gate" and self._knows:
            return None
        parts = (p for item in response.output if isinstance(item, Message) for p in item.content)
        text = "".join(part.text for part in parts if isinstance(part, OutputText)).strip()
        score = float(about["score"]) if "score" in about else None
        return Alert(text or self._request, score, self._frame.ms, self._frame.jpeg)
