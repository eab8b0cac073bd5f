"""What the rest of a conversation sees of MCP."""

from collections.abc import Collection

from antiphon_gateway.conversation.mcp.calls import Calls
from antiphon_gateway.conversation.mcp.listings import Listings
from antiphon_gateway.conversation.mcp.offer import Offer, offer
from antiphon_gateway.conversation.mcp.requests import McpOutcome
from antiphon_gateway.conversation.state.history import History
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_gateway.conversation.state.settings import mcp_tools
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import Session


def check_labels(settings: Session, labels: Collection[str], root: str) -> None:
    for index, fields in enumerate(settings.tools):
        if fields.get("type") == "mcp" and fields["server_label"] not in labels:
            param, known = f"{root}.tools[{index}].server_label", ", ".join(labels)
            message = (
                f"{param}: There is no MCP server {fields['server_label']!r}. "
                f"The operator's mcp_servers has {known or 'none'}."
            )
            raise RequestError(ErrorCode.INVALID_VALUE, message, param)


class McpTools:
    def __init__(self, out: Outbox, history: History, labels: Collection[str]) -> None:
        self._labels = labels
        self._listings = Listings(out, history)
        self.calls = Calls(out, history)

    def check(self, settings: Session, root: str) -> None:
        check_labels(settings, self._labels, root)

    def list_tools(self, settings: Session) -> None:
        for declared in mcp_tools(settings):
            self._listings.ask(declared)

    def holds_up(self, settings: Session, *, own_tools: bool) -> bool:
        """A slow server must not silence a call: only a response that asked for its tools waits."""
        needed = own_tools or settings.tool_choice not in ("auto", "none")
        return needed and any(map(self._listings.is_awaited, mcp_tools(settings)))

    def offer(self, settings: Session) -> Offer:
        return offer(settings, self._listings)

    def ended(self, outcome: McpOutcome) -> None:
        self._listings.ended(outcome)
        self.calls.ended(outcome)
