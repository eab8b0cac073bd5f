"""One connection to an MCP server, from its opening to its loss."""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator
from typing import Any

import anyio
import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from antiphon_gateway.options import McpServer

# The SDK's messages quote URLs, which may hold keys, and what tools return.
for _name in ("mcp", "httpx2"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)

# The SDK would hide these statuses. It needs the others, to find the server's protocol version.
_REFUSALS = (401, 403, 429, 502, 503, 504)
_holders: set[asyncio.Task[None]] = set()  # until their children have ended


class HttpRefusal(httpx2.RequestError):
    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status


class Connection:
    """A task of its own holds it, since the SDK must be left by the task that entered it.

    Cancelling that task, as the end of the event loop does, ends a command's process.
    """

    def __init__(self, server: McpServer) -> None:
        self._server = server
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + server.timeout)
        self._settled, self._doubted = asyncio.Event(), asyncio.Event()
        self._client: mcp.Client | None = None
        self._failure: Exception = TimeoutError()
        self.is_over = False
        _holders.add(holder := asyncio.create_task(self._hold()))
        holder.add_done_callback(_holders.discard)

    async def client(self) -> mcp.Client:
        await self._settled.wait()
        if self._client is None:
            raise self._failure
        return self._client

    def doubt(self) -> None:
        """Close it unless the server still answers: one tool may be slow, or all may be stuck."""
        self._doubted.set()

    def close(self) -> None:
        self.is_over = True
        self._scope.cancel()

    async def _hold(self) -> None:
        transport = self._over_http() if self._server.url else self._over_stdio()
        try:
            with self._scope:
                async with mcp.Client(transport, cache=None, validate_tool_results=False) as client:
                    self._client, self._scope.deadline = client, math.inf
                    self._settled.set()
                    await self._while_it_answers(client)
        except Exception as error:
            self._failure = error
        finally:
            self.is_over = True
            self._settled.set()

    async def _while_it_answers(self, client: mcp.Client) -> None:
        try:
            while True:
                await self._doubted.wait()
                with anyio.fail_after(self._server.timeout):
                    await client.list_tools()
                self._doubted.clear()
        finally:
            self.is_over = True  # already, since a process may take seconds to end

    @contextlib.asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        url, headers, hooks = self._server.url or "", self._server.headers, {"response": [_check]}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=None, event_hooks=hooks) as http,
            streamable_http_client(url, http_client=http, keep_open_on_network_error=True) as ends,
        ):
            yield ends

    @contextlib.asynccontextmanager
    async def _over_stdio(self) -> AsyncIterator[Any]:
        """The SDK tells of a process's end only by failing the next call, so we watch for it."""
        server = self._server
        command = mcp.StdioServerParameters(
            command=server.command or "", args=server.args, env=server.env, cwd=server.cwd
        )
        inlet, outlet = anyio.create_memory_object_stream[Any]()

        async def relay(messages: AsyncIterator[Any]) -> None:
            with inlet, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in messages:
                    await inlet.send(message)
            self.is_over = True
            self.doubt()

        async with mcp.stdio_client(command) as (read, write), anyio.create_task_group() as tasks:
            tasks.start_soon(relay, read)
            with outlet:
                yield outlet, write
            tasks.cancel_scope.cancel()


async def _check(response: httpx2.Response) -> None:
    if response.request.method == "POST" and response.status_code in _REFUSALS:
        raise HttpRefusal(response.status_code)
