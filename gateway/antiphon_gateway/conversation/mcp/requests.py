"""What a conversation asks of an MCP server, and what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass

from antiphon_gateway.conversation.state.outbox import Notice
from antiphon_protocol.items import McpError, McpListedTool


@dataclass(frozen=True)
class McpRequest(Notice):
    id: str  # of the item that tells of it
    server: str
    tool: str | None = None  # None asks for the list of tools
    arguments: str = "{}"


@dataclass(frozen=True)
class McpOutcome:
    id: str
    output: str = ""
    tools: Sequence[McpListedTool] = ()
    error: McpError | None = None
