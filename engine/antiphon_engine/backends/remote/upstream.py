"""An upstream is one server's address and connections. Each failure becomes one clear error."""

import asyncio
import contextlib
import copy
import logging
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any, TypeVar

import httpx
import msgspec

from antiphon_engine.backends.remote.retries import Retries
from antiphon_protocol.errors import CommandError, ErrorCode, RequestError
from antiphon_protocol.process.options import is_http_url

_log = logging.getLogger(__name__)
_T = TypeVar("_T")

_MOST_BYTES = 32 << 20  # of one answer
_CAUSE_CHARS = 300
_IDLE_SECONDS = 600.0  # that a connection is kept, so that a turn does not wait for a handshake
_CONNECT_SECONDS = 10.0
_ROUTE = re.compile(r"/(?:chat/completions|models|audio/(?:speech|transcriptions|translations))$")
_VERSION = re.compile(r"/v\d\w*(?:/|$)")
_HINTS = {401: " Check its key.", 403: " Check its key, and that the key may use this model."}
_TOO_LONG = re.compile(r"context[ _](?:length|size|window)|maximum model length", re.IGNORECASE)


class UpstreamError(RequestError):
    """This error's message is for clients, so it has no address and no key."""

    def __init__(
        self, message: str, status: int | None = None, code: ErrorCode = ErrorCode.ENGINE_ERROR
    ) -> None:
        super().__init__(code, message)
        self.status = status  # None if there was no HTTP answer to blame


def base_url(given: str) -> httpx.URL:
    """Return the URL with exactly one /v1, unless its path names a version already."""
    url = httpx.URL(given)
    path = re.sub(r"(?:/v1)+$", "/v1", _ROUTE.sub("", url.path.rstrip("/")))
    return url.copy_with(path=path if _VERSION.search(path) else f"{path}/v1")


class Upstream:
    def __init__(self, name: str, flag: str, url: str, key: str | None, seconds: float) -> None:
        """`seconds` is how long the server may be silent."""
        if not is_http_url(url):
            raise CommandError(f"{flag} is not valid: expected http://HOST:PORT/v1.")
        if key and not (key.isascii() and key.isprintable() and key == key.strip()):
            raise CommandError(f"The key for {flag} has a space or a character that is not ASCII.")
        self.name, self._flag, self._key, self._seconds = name, flag, key, seconds
        self._url = base_url(url)
        self._settings: dict[str, Any] = {
            "headers": {"Authorization": f"Bearer {key}"} if key else {},
            "timeout": httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)),
            "limits": httpx.Limits(keepalive_expiry=_IDLE_SECONDS),  # jobs are the bound
            "verify": httpx.create_ssl_context(),  # or each probe would load the authorities anew
        }
        self._client = httpx.AsyncClient(**self._settings)
        logging.getLogger("httpx").setLevel(logging.WARNING)

    def at_root(self) -> "Upstream":
        """Return the same server, for its routes that are not under /v1."""
        root = copy.copy(self)
        root._url = self._url.copy_with(path=self._url.path.removesuffix("/v1") or "/")
        return root

    def error(self, cause: str, status: int | None = None) -> UpstreamError:
        return UpstreamError(f"The {self.name} {cause}.", status)

    def refusal(self, body: bytes, status: int | None = None) -> UpstreamError:
        """Make the error for one that the server sent, as its whole answer or in a stream."""
        cause = f"answered with HTTP {status}" if status else "failed in mid-answer"
        # A server that refuses a key may quote it.
        if status not in (401, 403) and (told := _cause_in(body)):
            told = told.replace(self._key, "…") if self._key else told
            cause += f": {told[:_CAUSE_CHARS].rstrip('.')}"
        error = self.error(cause, status)
        if _TOO_LONG.search(body.decode(errors="replace")):
            error.code = ErrorCode.CONTEXT_TOO_LONG
        return error

    def decoded(self, data: bytes, shape: type[_T]) -> _T:
        try:
            return msgspec.json.decode(data, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise self.error("gave an answer that is not in OpenAI's format") from None

    async def post(self, route: str, **content: Any) -> bytes:
        with self._reported():
            async with asyncio.timeout(self._seconds), self._answer(route, content) as pieces:
                return b"".join([piece async for piece in pieces])

    async def events(
        self, route: str, body: dict[str, Any], prefix: bytes
    ) -> AsyncGenerator[bytes]:
        """Stream what follows `prefix` on each line. Closing the stream closes the request."""
        with self._reported():
            async with (
                self._answer(route, {"json": body}) as pieces,
                contextlib.aclosing(_data_in(pieces, prefix)) as events,
            ):
                while True:
                    async with asyncio.timeout(self._seconds):  # comments are no sign of life
                        data = await anext(events, None)
                    if data is None:
                        return
                    yield data

    # Models are loaded before the event loop has other work, so these three block.

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        try:
            yield
        except UpstreamError as error:
            hint = _HINTS.get(error.status or 0, "")
            address = self._url.copy_with(userinfo=b"", query=None)
            raise CommandError(f"Cannot use {self._flag} {address}. {error}{hint}") from None

    def ask(self, method: str, route: str, **content: Any) -> bytes:
        retries = Retries(self._seconds)
        with self._translated(), httpx.Client(**self._settings) as client:
            while True:
                response = client.request(method, self._address(route), **content)
                if response.is_success:
                    return response.content
                time.sleep(self._wait_or_raise(response, response.content, retries))

    def wait_for(self, route: str) -> bytes:
        """Get a route, waiting for a server that is not listening yet, or is still loading."""
        deadline, has_told = time.monotonic() + self._seconds, False
        while True:
            try:
                return self.ask("GET", route)
            except UpstreamError as error:
                if error.status not in (None, 502, 503) or time.monotonic() > deadline:
                    raise
                if not has_told:
                    _log.warning("%s Waiting for up to %g seconds.", error, self._seconds)
                has_told = True
            time.sleep(0.25)

    def _address(self, route: str) -> httpx.URL:
        return self._url.copy_with(path=self._url.path.rstrip("/") + route)

    @contextlib.asynccontextmanager
    async def _answer(
        self, route: str, content: dict[str, Any]
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        request = self._client.build_request("POST", self._address(route), **content)
        retries = Retries(self._seconds)
        while True:
            try:
                response = await self._client.send(request, stream=True)
            except (httpx.RemoteProtocolError, httpx.ReadError):
                # The server closed an idle connection just as it was taken.
                response = await self._client.send(request, stream=True)
            async with (
                contextlib.aclosing(response),
                contextlib.aclosing(self._body(response)) as body,
            ):
                if response.is_success:
                    yield body
                    return
                told = b"".join([each async for each in body])
            await asyncio.sleep(self._wait_or_raise(response, told, retries))

    def _wait_or_raise(self, response: httpx.Response, body: bytes, retries: Retries) -> float:
        """Return the seconds until a refused request is sent again, or raise its error."""
        error = self.refusal(body, response.status_code)
        is_too_long = error.code is ErrorCode.CONTEXT_TOO_LONG
        if is_too_long or (wait := retries.wait_after(response)) is None:
            raise error
        return wait

    async def _body(self, response: httpx.Response) -> AsyncGenerator[bytes]:
        size = 0
        async for piece in response.aiter_bytes():
            if (size := size + len(piece)) > _MOST_BYTES:
                raise self.error(f"sent more than {_MOST_BYTES} bytes")
            yield piece

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            is_tls = "CERTIFICATE_VERIFY_FAILED" in str(error)
            cause = "has a certificate that is not trusted" if is_tls else "cannot be reached"
            raise self.error(cause) from None
        except (TimeoutError, httpx.TimeoutException):
            raise self.error(f"did not answer within {self._seconds:g} seconds") from None
        except httpx.HTTPError:
            raise self.error("closed the connection before its answer was whole") from None

    @contextlib.contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            with self._translated():
                yield
        except UpstreamError as error:
            # Without the server's own words, which may quote the conversation.
            _log.warning("%s", error.message.partition(": ")[0])
            raise


async def _data_in(pieces: AsyncIterator[bytes], prefix: bytes) -> AsyncGenerator[bytes]:
    rest = b""
    async for piece in pieces:
        *lines, rest = (rest + piece).split(b"\n")
        for line in lines:
            if line.startswith(prefix) and (data := line.removeprefix(prefix).strip()):
                yield data


def _cause_in(body: bytes) -> str:
    """Servers put it under `error`, `message` or `detail`. A proxy's page of HTML is of no use."""
    try:
        told = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return ""
    while isinstance(told, dict):
        told = told.get("error") or told.get("message") or told.get("detail")
    return " ".join(str(told or "").split())
