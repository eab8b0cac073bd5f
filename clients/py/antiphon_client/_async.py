"""Implements the asynchronous client."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, cast
from urllib.parse import quote, urlsplit

import websockets
from websockets.asyncio.client import ClientConnection

from antiphon_client._connection import Connection, ConnectionFailed
from antiphon_client._tools import Function, ToolRunner
from antiphon_client.internal.address import DEFAULT_URL, realtime_url, refusal_reason
from antiphon_protocol import client_events as client
from antiphon_protocol import frames, limits
from antiphon_protocol.ids import new_id
from antiphon_protocol.items import InputImage, InputText, Message, Part
from antiphon_protocol.server_events import ServerEvent

_UNREAD_EVENTS = 512


class AsyncSession:
    """A session sends and receives the events of one call.

    Audio is mono, 16-bit little-endian PCM, at 24 kHz unless the settings say otherwise.
    """

    def __init__(self, connection: Connection, kind: str) -> None:
        self._connection, self._kind = connection, kind
        self._tools = ToolRunner(connection.send)
        self._unread: asyncio.Queue[ServerEvent | Exception] = asyncio.Queue()
        self._has_room = asyncio.Event()
        self._left = False

    async def send(self, event: client.ClientEvent) -> None:
        await self._connection.send(event)

    async def receive(self) -> ServerEvent:
        """Return the next event. Types that this client does not know are skipped."""
        event = await self._unread.get()
        self._has_room.set()
        if isinstance(event, Exception):
            self._unread.put_nowait(event)
            raise event
        return event

    async def _read(self) -> None:
        """Reads ahead of the program, so that tools run and drops are mended while it is busy."""
        try:
            while True:
                if not self._tools.see(event := await self._connection.receive()):
                    self._unread.put_nowait(event)
                if self._unread.qsize() >= _UNREAD_EVENTS:
                    await self._room_or_drop()
        except Exception as error:
            self._unread.put_nowait(error)
        finally:
            self._tools.stop()

    async def _room_or_drop(self) -> None:
        self._has_room.clear()
        waits = [
            asyncio.create_task(self._has_room.wait()),
            asyncio.create_task(self._connection.dropped()),
        ]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()

    async def __aiter__(self) -> AsyncIterator[ServerEvent]:
        try:
            while True:
                yield await self.receive()
        except ConnectionFailed as error:
            if not (self._left or isinstance(error.__cause__, websockets.ConnectionClosedOK)):
                raise

    async def update(self, /, **settings: Any) -> None:
        """Change settings, named as in OpenAI's session object."""
        self._kind = settings.get("type", self._kind)
        await self.send(client.SessionUpdate({"type": self._kind, **settings}))

    async def use_tools(self, *functions: Callable[..., Any]) -> None:
        """Offer these as the session's tools. Their calls are run, and their results answered."""
        self.answer_tools(*functions)
        await self.update(tools=[Function(each).declaration() for each in functions])

    def answer_tools(self, *functions: Callable[..., Any]) -> None:
        """Run the calls of these tools, which the session has already, as an agent's has."""
        # They join the earlier ones, which a response under way may still call.
        self._tools.functions |= {tool.name: tool for tool in map(Function, functions)}

    async def append_audio(self, pcm: bytes) -> None:
        await self.send(client.AudioAppend(pcm))

    async def append_frame(self, image: bytes, *, timestamp_ms: float | None = None) -> None:
        """Show a camera frame: the bytes of a JPEG, PNG, WebP or GIF file."""
        data = cast(str, image)  # it is sent raw, or made base64 as any bytes are
        await self.send(client.VideoAppend(image=data, timestamp_ms=timestamp_ms))

    async def add_text(self, text: str, *, images: Sequence[bytes] = ()) -> None:
        """Add a user's message. Call `respond` to have it answered."""
        urls = (f"data:{_media_type(i)};base64,{base64.b64encode(i).decode()}" for i in images)
        content: list[Part] = [*map(InputImage, urls), InputText(text)]
        await self.send(client.ItemCreate(Message(role="user", content=content)))

    async def commit(self) -> None:
        await self.send(client.AudioCommit())

    async def respond(self, /, **overrides: Any) -> None:
        await self.send(client.ResponseCreate(client.ResponseOptions(**overrides)))

    async def cancel(self) -> None:
        await self.send(client.ResponseCancel())

    async def truncate(self, item_id: str, heard_ms: int) -> None:
        await self.send(client.ItemTruncate(item_id, heard_ms))

    async def start_video(self, prompt: str, /, **options: Any) -> None:
        """Generate video. The `video` of its `OutputVideoChunk` events, joined, is one MP4 file."""
        await self.send(client.OutputVideoStart(prompt=prompt, **options))

    async def steer(self, prompt: str, *, transition_chunks: int | None = None) -> str:
        """Blend the video to a new prompt. Returns the id by which its chunks tell of this."""
        event_id = new_id("event")
        await self.send(client.OutputVideoSteer(prompt, transition_chunks, event_id=event_id))
        return event_id

    async def stop_video(self) -> None:
        """Stop the video. The file is whole once `OutputVideoDone` has come."""
        await self.send(client.OutputVideoStop())


@contextlib.asynccontextmanager
async def connect(
    url: str = DEFAULT_URL,
    *,
    api_key: str | None = None,
    resume: bool = True,
    call_id: str | None = None,
) -> AsyncIterator[AsyncSession]:
    """Open a session. `url` is the server's, with or without `/v1` or `/v1/realtime`.

    With `resume`, a dropped socket is replaced, and no event is lost or repeated either way.
    The session also outlives its gateway, at the cost of the response in flight.
    With `call_id`, it joins that call as its back end, and is not resumed.
    """
    resume = resume and call_id is None
    query = "snapshots=1" if resume else "" if call_id is None else f"call_id={quote(call_id)}"
    socket = await _open(url, api_key, query)
    # A proxy routes by the id, to the gateway that holds the session.
    connection = Connection(
        socket, lambda id, secret: _open(url, secret or api_key, f"resume=1&session_id={quote(id)}")
    )
    transcribes = "intent=transcription" in urlsplit(url).query
    session = AsyncSession(connection, "transcription" if transcribes else "realtime")
    helpers = [asyncio.create_task(session._read()), asyncio.create_task(connection.keep_alive())]
    try:
        if resume:
            await connection.ask_to_be_resumable()
        yield session
    finally:
        for helper in helpers:
            helper.cancel()
        await asyncio.gather(*helpers, return_exceptions=True)
        session._left = True
        session._unread.put_nowait(ConnectionFailed("The session has been closed."))
        await connection.close()


async def _open(url: str, api_key: str | None, query: str = "") -> ClientConnection:
    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    try:
        return await websockets.connect(
            realtime_url(url, query),
            additional_headers=headers,
            subprotocols=[websockets.Subprotocol(frames.SUBPROTOCOL)],
            compression=None,
            max_size=limits.SOCKET_MESSAGE_BYTES,  # a delegated picture may be large
            ping_timeout=None,  # a server pauses a fast sender, and its pings with it
        )
    except websockets.InvalidStatus as error:
        raise ConnectionFailed(f"{url} refused the session: {refusal_reason(error)}") from error
    except (OSError, ValueError, websockets.WebSocketException) as error:
        raise ConnectionFailed(f"Cannot connect to {url}: {error}.") from error


def _media_type(image: bytes) -> str:
    return {b"\x89": "image/png", b"R": "image/webp"}.get(image[:1], "image/jpeg")
