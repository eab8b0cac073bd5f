"""Implements the blocking client, which runs the asynchronous one in a thread of its own."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from antiphon_client._async import AsyncSession, connect
from antiphon_client._watch import News, Requests, watch
from antiphon_client.internal.address import DEFAULT_URL
from antiphon_protocol.server_events import ServerEvent

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _wait(loop: asyncio.AbstractEventLoop, work: Awaitable[_T]) -> _T:
    async def run() -> _T:
        return await work

    future = asyncio.run_coroutine_threadsafe(run(), loop)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


def _blocking(
    method: Callable[Concatenate[AsyncSession, _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate["Session", _P], _T]:
    def call(self: "Session", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return _wait(self._loop, method(self._session, *args, **kwargs))

    call.__doc__ = method.__doc__
    return call


class Session:
    """This is `AsyncSession` without `await`. One thread may send while another receives."""

    def __init__(self, session: AsyncSession, loop: asyncio.AbstractEventLoop) -> None:
        self._session, self._loop = session, loop

    send = _blocking(AsyncSession.send)
    update = _blocking(AsyncSession.update)
    use_tools = _blocking(AsyncSession.use_tools)
    append_audio = _blocking(AsyncSession.append_audio)
    append_frame = _blocking(AsyncSession.append_frame)
    add_text = _blocking(AsyncSession.add_text)
    commit = _blocking(AsyncSession.commit)
    respond = _blocking(AsyncSession.respond)
    cancel = _blocking(AsyncSession.cancel)
    truncate = _blocking(AsyncSession.truncate)
    start_video = _blocking(AsyncSession.start_video)
    steer = _blocking(AsyncSession.steer)
    stop_video = _blocking(AsyncSession.stop_video)

    def answer_tools(self, *functions: Callable[..., Any]) -> None:
        """Run the calls of these tools, which the session has already, as an agent's has."""
        self._session.answer_tools(*functions)

    def receive(self, timeout: float | None = None) -> ServerEvent:
        """Return the next event, or raise `TimeoutError` if none comes in `timeout` seconds."""

        async def within() -> ServerEvent:
            async with asyncio.timeout(timeout):
                return await self._session.receive()

        return _wait(self._loop, within())

    def __iter__(self) -> Iterator[ServerEvent]:
        events = aiter(self._session)
        while (event := _wait(self._loop, anext(events, None))) is not None:
            yield event


@contextlib.contextmanager
def connect_sync(
    url: str = DEFAULT_URL,
    *,
    api_key: str | None = None,
    resume: bool = True,
    call_id: str | None = None,
) -> Iterator[Session]:
    with _loop_in_thread() as (loop, stack):
        opening = stack.enter_async_context(
            connect(url, api_key=api_key, resume=resume, call_id=call_id)
        )
        yield Session(_wait(loop, opening), loop)


def watch_sync(source: str, request: str | Requests, **options: Any) -> Iterator[News]:
    """Watch a file or a camera as `watch` does, without `async`."""
    with _loop_in_thread() as (loop, stack):
        news = watch(source, request, **options)
        stack.push_async_callback(news.aclose)
        while (each := _wait(loop, anext(news, None))) is not None:
            yield each


@contextlib.contextmanager
def _loop_in_thread() -> Iterator[tuple[asyncio.AbstractEventLoop, contextlib.AsyncExitStack]]:
    loop, stack = asyncio.new_event_loop(), contextlib.AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, name="antiphon-client", daemon=True)
    thread.start()
    try:
        yield loop, stack
    finally:
        _wait(loop, stack.aclose())
        _wait(loop, loop.shutdown_asyncgens())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
