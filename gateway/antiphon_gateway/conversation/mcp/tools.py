"""Offers a session's MCP tools to the model, as functions like any other."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass, field

import msgspec

from antiphon_gateway.conversation.mcp.calls import END_CALL, Calls, Route
from antiphon_gateway.conversation.mcp.listings import Listings
from antiphon_gateway.conversation.state.history import History
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.state.settings import functions, mcp_tools
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import FunctionChoice, McpChoice, Session

_NAME_CHARS = 120  # leaves room for a number
_END_CALL_PURPOSE = "Hang up, when the user says goodbye or asks to end the call."


@dataclass(frozen=True)
class Offer:
    settings: Session  # with functions in the place of its MCP tools
    routes: dict[str, Route] = field(default_factory=dict)  # by the name that the model calls


def offer(settings: Session, listings: Listings, *, may_end_call: bool = False) -> Offer:
    servers, choice = mcp_tools(settings), settings.tool_choice
    if not (servers or may_end_call) or isinstance(choice, FunctionChoice):
        return Offer(settings)
    own = functions(settings)
    taken = {tool.name for tool in own}
    tools, routes = [msgspec.structs.asdict(tool) for tool in own], {}
    for declared in servers:
        for tool in listings.tools(declared):
            taken.add(name := _free_name(declared.server_label, tool.name, taken))
            asks = declared.needs_approval(tool.name, tool.is_read_only)
            routes[name] = Route(declared.server_label, tool.name, asks)
            purpose = (tool.description or "")[: limits.TEXT_CHARS]
            tools.append({"name": name, "description": purpose, "parameters": tool.input_schema})
    if may_end_call:
        routes[name := _free_name(END_CALL.server, END_CALL.tool, taken)] = END_CALL
        tools.append({"name": name, "description": _END_CALL_PURPOSE})
    if isinstance(choice, McpChoice):
        routes = {
            name: route
            for name, route in routes.items()
            if route.server == choice.server_label and choice.name in (None, route.tool)
        }
        tools = [tool for tool in tools if tool["name"] in routes]
        if routes:
            choice = FunctionChoice(next(iter(routes))) if choice.name else "required"
    return Offer(msgspec.structs.replace(settings, tools=tools, tool_choice=choice), routes)


def _free_name(label: str, name: str, taken: Collection[str]) -> str:
    """Returns the tool's own name if that is free, since a small model chooses by it."""
    own, long = (re.sub(r"[^\w.:/-]", "_", n)[:_NAME_CHARS] for n in (name, f"{label}_{name}"))
    names = itertools.chain((own, long), (f"{long}_{number}" for number in itertools.count(2)))
    return next(each for each in names if each and each not in taken)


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
    def __init__(self, out: Outbox, history: History, policy: Policy) -> None:
        self._policy = policy
        self._listings = Listings(out, history)
        self.calls = Calls(out, history)

    def check(self, settings: Session, root: str) -> None:
        check_labels(settings, self._policy.mcp_servers, root)

    def list_tools(self, settings: Session) -> None:
        for declared in mcp_tools(settings):
            self._listings.ask(declared)

    def holds_up(self, settings: Session, *, own_tools: bool) -> bool:
        """Says whether a response waits for a listing. Only one that asked for the tools does."""
        needed = own_tools or settings.tool_choice not in ("auto", "none")
        return needed and any(map(self._listings.is_awaited, mcp_tools(settings)))

    def offer(self, settings: Session) -> Offer:
        agent = self._policy.agent_of(settings)
        return offer(settings, self._listings, may_end_call=bool(agent and agent.may_end_call))
