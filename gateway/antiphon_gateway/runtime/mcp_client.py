"""Lists and calls one MCP server's tools, over a connection that is reopened when it is lost.

Every request gets a bounded outcome, in time.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator
from typing import Any

import anyio
import httpx2
import mcp
import msgspec
from mcp import types
from mcp.client.streamable_http import streamable_http_client

from antiphon_gateway.conversation.mcp.calls import McpOutcome, McpRequest
from antiphon_gateway.options import McpServer
from antiphon_protocol import items, limits

_log = logging.getLogger(__name__)

# The SDK's messages quote URLs, which may hold keys, and what tools return.
for _name in ("mcp", "httpx2"):
    logging.getLogger(_name).setLevel(logging.CRITICAL)

# The SDK would hide these statuses. It needs the others, to find the server's protocol version.
_REFUSALS = (401, 403, 429, 502, 503, 504)
_holders: set[asyncio.Task[None]] = set()  # until their children have ended


class McpClient:
    def __init__(self, label: str, server: McpServer) -> None:
        self._label, self._server = label, server
        self._connection: _Connection | None = None

    async def run(self, request: McpRequest) -> McpOutcome:
        try:
            async with asyncio.timeout(self._server.timeout):
                try:
                    return await self._ask(request)
                except mcp.SessionNotFoundError:  # the one failure after which nothing has run
                    return await self._ask(request)
        except Exception as error:
            cause = _root(error)
            if isinstance(cause, TimeoutError) and self._connection:
                self._connection.doubt()
            _log.warning("A request to the MCP server %r failed: %s", self._label, _kind(cause))
            return McpOutcome(request.id, error=self._explain(cause))

    async def _ask(self, request: McpRequest) -> McpOutcome:
        if self._connection is None or self._connection.is_over:
            self._connection = _Connection(self._server)
        connection = self._connection
        client = await connection.client()
        try:
            if request.tool is None:
                return await _list(client, request)
            result = await client.call_tool(request.tool, msgspec.json.decode(request.arguments))
        except mcp.SessionNotFoundError:
            connection.close()
            raise
        text = self._bounded(_text_of(result))
        if result.is_error:
            return McpOutcome(request.id, error=items.McpToolError(text))
        return McpOutcome(request.id, text)

    def _explain(self, error: BaseException) -> items.McpError:
        """In words that a client may see: no address, and no command."""
        subject, code = f"The MCP server {self._label!r}", types.CONNECTION_CLOSED
        match error:
            case _HttpRefusal():
                return items.McpHttpError(error.status, f"{subject} answered with {error}.")
            case TimeoutError():
                code = types.REQUEST_TIMEOUT
                cause = f"did not answer within {self._server.timeout:g} seconds"
            case httpx2.HTTPError():
                cause = f"could not be reached ({type(error).__name__})"
            case OSError():
                cause = f"could not be started ({error.strerror})"
            case mcp.ConnectionClosedError():
                cause = "closed the connection"
            case mcp.MCPError():
                code, cause = error.code, f"gave an error: {self._bounded(error.message)}"
            case _:
                code, cause = types.INTERNAL_ERROR, f"could not be used ({type(error).__name__})"
        return items.McpProtocolError(code, f"{subject} {cause.rstrip('.')}.")

    def _bounded(self, text: str) -> str:
        most = self._server.max_output_chars
        return text if len(text) <= most else f"{text[:most]} [cut short]"


async def _list(client: mcp.Client, request: McpRequest) -> McpOutcome:
    tools: dict[str, items.McpListedTool] = {}
    cursor, size = None, 0
    while size <= limits.MCP_LIST_BYTES:
        page = await client.list_tools(cursor=cursor)
        listed = [_listed(tool) for tool in page.tools]
        size += len(msgspec.json.encode(listed))
        tools |= {tool.name: tool for tool in listed}
        if not (cursor := page.next_cursor) and size <= limits.MCP_LIST_BYTES:
            return McpOutcome(request.id, tools=list(tools.values()))
    message = f"The server's list of tools is longer than {limits.MCP_LIST_BYTES} bytes."
    return McpOutcome(request.id, error=items.McpToolError(message))


def _listed(tool: types.Tool) -> items.McpListedTool:
    hints: dict[str, Any] | None = None
    if tool.annotations:
        hints = tool.annotations.model_dump(mode="json", by_alias=True, exclude_none=True)
    return items.McpListedTool(tool.name, tool.input_schema, tool.description, hints)


def _text_of(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return msgspec.json.encode(result.structured_content).decode()
    lines = []
    for block in result.content:
        match block:
            case (
                types.TextContent(text=text)
                | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
            ):
                lines.append(text)
            case types.ResourceLink():
                lines.append(f"{block.name}: {block.uri}")
            case _:
                lines.append(f"[{block.type} left out]")
    return "\n".join(lines)


def _root(error: BaseException) -> BaseException:
    """The SDK wraps a failure in a group for each of its layers, or gives it as a cause."""
    if isinstance(error, BaseExceptionGroup):
        return _root(error.exceptions[0])
    if isinstance(error, mcp.ConnectionClosedError) and error.__cause__:
        return _root(error.__cause__)
    return error


def _kind(error: BaseException) -> str:
    """For the log, which must not have what a server says of a user's arguments."""
    return str(error) if isinstance(error, _HttpRefusal) else type(error).__name__


class _HttpRefusal(httpx2.RequestError):
    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP {status}")
        self.status = status


class _Connection:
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
        """Closes it unless the server still answers: one tool may be slow, or all may be stuck."""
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
        raise _HttpRefusal(response.status_code)
