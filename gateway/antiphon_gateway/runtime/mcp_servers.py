"""Routes requests to the operator's MCP servers, which every session shares."""

import importlib.util
from collections.abc import Awaitable, Callable, Mapping

from antiphon_gateway.conversation.mcp.calls import McpOutcome, McpRequest
from antiphon_gateway.options import McpServer
from antiphon_protocol.errors import CommandError
from antiphon_protocol.items import McpToolError


class McpServers:
    def __init__(self, servers: Mapping[str, McpServer] | None = None) -> None:
        self._clients: dict[str, Callable[[McpRequest], Awaitable[McpOutcome]]] = {}
        if not servers:
            return
        if importlib.util.find_spec("mcp") is None:
            raise CommandError("MCP servers need their SDK: pip install '.[mcp]'.")
        from antiphon_gateway.runtime.mcp_client import McpClient  # the SDK is large

        self._clients = {label: McpClient(label, server).run for label, server in servers.items()}

    async def run(self, request: McpRequest) -> McpOutcome:
        if run := self._clients.get(request.server):
            return await run(request)
        # A client secret may come from a gateway that has other servers.
        error = McpToolError(f"There is no MCP server {request.server!r}.")
        return McpOutcome(request.id, error=error)
