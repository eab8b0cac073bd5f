"""Defines what a conversation asks of an MCP server, and what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass

from antiphon_gateway.conversation.state.outbox import ExternalOutcome, ExternalRequest
from antiphon_protocol.items import McpError, McpListedTool


@dataclass(frozen=True)
class McpRequest(ExternalRequest):
    """A request to an MCP server, under the id of the item that tells of it."""

    server: str
    tool: str | None = None  # None asks for the list of tools
    arguments: str = "{}"


@dataclass(frozen=True)
class McpOutcome(ExternalOutcome):
    output: str = ""
    tools: Sequence[McpListedTool] = ()
    error: McpError | None = None
