"""Lists each MCP server's tools for one session."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import msgspec

from antiphon_gateway.conversation.mcp.calls import McpOutcome, McpRequest
from antiphon_gateway.conversation.state.history import Entry, History
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_protocol import items, limits
from antiphon_protocol import server_events as server
from antiphon_protocol.ids import new_id
from antiphon_protocol.session import McpTool


@dataclass
class _Listing:
    declared: McpTool
    tools: Sequence[items.McpListedTool] = ()  # all that the server has, allowed or not
    entry: Entry | None = None  # while the server is being asked
    failed: bool = False


class Listings:
    def __init__(self, out: Outbox, history: History) -> None:
        self._out, self._history = out, history
        self._listings: dict[str, _Listing] = {}  # by label

    def ask(self, declared: McpTool) -> None:
        """Has a server's tools listed, unless the client has that very list already."""
        label, known = declared.server_label, self._listings.get(declared.server_label)
        if known and not known.failed and known.declared.allowed_tools == declared.allowed_tools:
            return
        listing = self._listings[label] = known or _Listing(declared)
        listing.declared = declared
        if listing.entry is None:
            item = items.McpListTools(server_label=label, tools=[], status="in_progress")
            listing.entry = entry = Entry(new_id("item"), item)
            self._history.add(entry)
            self._out.emit(
                server.ItemAdded(entry.snapshot(), self._history.previous_id(entry)),
                server.McpListingBegan(entry.id),
            )
            self._out.request(McpRequest(entry.id, label), partial(self._end, listing, entry))

    def is_awaited(self, declared: McpTool) -> bool:
        listing = self._listings.get(declared.server_label)
        return listing is not None and listing.entry is not None

    def tools(self, declared: McpTool) -> list[items.McpListedTool]:
        listing = self._listings.get(declared.server_label)
        return _allowed(declared, listing.tools if listing else ())[: limits.TOOLS]

    def _end(self, listing: _Listing, entry: Entry, outcome: McpOutcome) -> None:
        tools = _allowed(listing.declared, outcome.tools)
        error = outcome.error or _excess(tools)
        listing.entry, listing.failed = None, error is not None
        if error:
            entry.item = msgspec.structs.replace(entry.item, status="incomplete")
            self._out.emit(server.McpListingFailed(entry.id, error))
        else:
            listing.tools = outcome.tools
            entry.item = msgspec.structs.replace(entry.item, status="completed", tools=tools)
            self._out.emit(server.McpListingCompleted(entry.id))
        if entry in self._history:
            self._out.emit(server.ItemDone(entry.snapshot(), self._history.previous_id(entry)))


def _allowed(declared: McpTool, tools: Sequence[items.McpListedTool]) -> list[items.McpListedTool]:
    return [tool for tool in tools if declared.allows(tool.name, tool.is_read_only)]


def _excess(tools: list[items.McpListedTool]) -> items.McpError | None:
    if len(tools) <= limits.TOOLS and len(msgspec.json.encode(tools)) <= limits.OTHER_EVENT_BYTES:
        return None
    return items.McpToolError(
        f"The list is past the limit of {limits.TOOLS} tools in {limits.OTHER_EVENT_BYTES} bytes; "
        "choose among them with allowed_tools."
    )
