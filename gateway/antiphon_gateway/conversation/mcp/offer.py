"""MCP tools as the model is offered them: as functions like any other."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass, field

import msgspec

from antiphon_gateway.conversation.mcp.listings import Listings
from antiphon_gateway.conversation.state.settings import functions, mcp_tools
from antiphon_protocol import limits
from antiphon_protocol.session import FunctionChoice, McpChoice, Session

_NAME_CHARS = 120  # leaves room for a number


@dataclass(frozen=True)
class Route:
    server: str
    tool: str
    needs_approval: bool


@dataclass(frozen=True)
class Offer:
    settings: Session  # with functions in the place of its MCP tools
    routes: dict[str, Route] = field(default_factory=dict)  # by the name that the model calls


def offer(settings: Session, listings: Listings) -> Offer:
    servers, choice = mcp_tools(settings), settings.tool_choice
    if not servers or isinstance(choice, FunctionChoice):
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
    """A tool keeps its own name where it can, since a small model chooses by it."""
    own, long = (re.sub(r"[^\w.:/-]", "_", n)[:_NAME_CHARS] for n in (name, f"{label}_{name}"))
    names = itertools.chain((own, long), (f"{long}_{number}" for number in itertools.count(2)))
    return next(each for each in names if each and each not in taken)
