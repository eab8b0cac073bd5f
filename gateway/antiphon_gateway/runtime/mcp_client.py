"""Lists and calls one MCP server's tools. Every errand gets a bounded outcome, in time."""

import asyncio
import logging
from typing import Any

import httpx2
import mcp
import msgspec
from mcp import types

from antiphon_gateway.conversation.mcp.requests import McpOutcome, McpRequest
from antiphon_gateway.options import McpServer
from antiphon_gateway.runtime.mcp_connection import Connection, HttpRefusal
from antiphon_protocol import items, limits

_log = logging.getLogger(__name__)


class McpClient:
    def __init__(self, label: str, server: McpServer) -> None:
        self._label, self._server = label, server
        self._connection: Connection | None = None

    async def run(self, errand: McpRequest) -> McpOutcome:
        try:
            async with asyncio.timeout(self._server.timeout):
                try:
                    return await self._ask(errand)
                except mcp.SessionNotFoundError:  # the one failure after which nothing has run
                    return await self._ask(errand)
        except Exception as error:
            cause = _root(error)
            if isinstance(cause, TimeoutError) and self._connection:
                self._connection.doubt()
            _log.warning("A request to the MCP server %r failed: %s", self._label, _kind(cause))
            return McpOutcome(errand.id, error=self._explain(cause))

    async def _ask(self, errand: McpRequest) -> McpOutcome:
        if self._connection is None or self._connection.is_over:
            self._connection = Connection(self._server)
        connection = self._connection
        client = await connection.client()
        try:
            if errand.tool is None:
                return await _list(client, errand)
            result = await client.call_tool(errand.tool, msgspec.json.decode(errand.arguments))
        except mcp.SessionNotFoundError:
            connection.close()
            raise
        text = self._bounded(_text_of(result))
        if result.is_error:
            return McpOutcome(errand.id, error=items.McpToolError(text))
        return McpOutcome(errand.id, text)

    def _explain(self, error: BaseException) -> items.McpError:
        """In words that a client may see: no address, and no command."""
        subject, code = f"The MCP server {self._label!r}", types.CONNECTION_CLOSED
        match error:
            case HttpRefusal():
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


async def _list(client: mcp.Client, errand: McpRequest) -> McpOutcome:
    tools: dict[str, items.McpListedTool] = {}
    cursor, size = None, 0
    while size <= limits.MCP_LIST_BYTES:
        page = await client.list_tools(cursor=cursor)
        listed = [_listed(tool) for tool in page.tools]
        size += len(msgspec.json.encode(listed))
        tools |= {tool.name: tool for tool in listed}
        if not (cursor := page.next_cursor) and size <= limits.MCP_LIST_BYTES:
            return McpOutcome(errand.id, tools=list(tools.values()))
    message = f"The server's list of tools is longer than {limits.MCP_LIST_BYTES} bytes."
    return McpOutcome(errand.id, error=items.McpToolError(message))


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
    return str(error) if isinstance(error, HttpRefusal) else type(error).__name__
