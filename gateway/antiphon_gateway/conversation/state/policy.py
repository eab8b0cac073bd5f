"""Says what a conversation may do, by the server's options, its surface and its client secret."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from antiphon_gateway.conversation.state import agents as agent_rules
from antiphon_gateway.conversation.state import settings as rules
from antiphon_gateway.conversation.state.settings import Defaults, mcp_tools
from antiphon_gateway.options import Agent, WatchOptions
from antiphon_gateway.parsing import Json, converted
from antiphon_protocol import client_events as client
from antiphon_protocol import items
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.link import MintedPrompt
from antiphon_protocol.session import AgentPrompt, McpApprovals, McpFilter, McpTool, Session

_ONLY_TRANSCRIBES = "The client secret is only for transcription."


class Grant:
    def __init__(self, minted: Session) -> None:
        self._type = minted.type
        self.servers = {tool.server_label: tool for tool in mcp_tools(minted)}

    def confine(self, settings: Session, root: str = "session") -> Session:
        """Returns the settings with each MCP server held to the secret's tools and approval rule.

        To ask for more of a server is no error, since stock clients send their own defaults.
        """
        if settings.type != self._type:
            raise _refusal(f"{root}.type", f"The client secret is for a {self._type} session.")
        if settings.watch and self._type == "transcription":
            raise _refusal(f"{root}.watch", _ONLY_TRANSCRIBES)
        tools = [
            self._narrowed(fields, f"{root}.tools[{at}]") if fields.get("type") == "mcp" else fields
            for at, fields in enumerate(settings.tools)
        ]
        return msgspec.structs.replace(settings, tools=tools)

    def check(self, event: object) -> None:
        """Refuses an event that would put a model to work which the secret is not for."""
        if self._type != "transcription":
            return
        match event:
            case client.VideoAppend() | client.OutputVideoStart():
                raise _refusal("type", _ONLY_TRANSCRIBES)
            case client.ItemCreate(item=items.Message(content=parts)):
                if any(isinstance(part, items.InputImage) for part in parts):
                    raise _refusal("item.content", _ONLY_TRANSCRIBES)

    def _narrowed(self, fields: dict[str, Any], path: str) -> dict[str, Any]:
        asked = msgspec.convert(fields, McpTool)
        if (minted := self.servers.get(asked.server_label)) is None:
            cause = f"The client secret was not made with the MCP server {asked.server_label!r}."
            raise _refusal(f"{path}.server_label", cause)
        narrowed = dict(fields)
        if (allowed := _both(_allowed(asked), _allowed(minted))) != _allowed(asked):
            by_name = allowed.read_only is None
            narrowed["allowed_tools"] = allowed.tool_names if by_name else allowed
        if (rule := _stricter(_approvals(asked), _approvals(minted))) != _approvals(asked):
            narrowed["require_approval"] = rule if rule.never else "always"
        confined: dict[str, Any] = msgspec.to_builtins(narrowed)
        return confined


def _refusal(param: str, cause: str) -> RequestError:
    return RequestError(ErrorCode.INVALID_VALUE, f"{param}: {cause}", param)


def _allowed(tool: McpTool) -> McpFilter:
    allowed = tool.allowed_tools
    return allowed if isinstance(allowed, McpFilter) else McpFilter(allowed)


def _approvals(tool: McpTool) -> McpApprovals:
    if isinstance(rule := tool.require_approval, McpApprovals):
        return rule
    return McpApprovals(never=McpFilter() if rule == "never" else None)


def _stricter(one: McpApprovals, other: McpApprovals) -> McpApprovals:
    """Returns a rule that asks for approval wherever either of these does."""
    always = _either(one.always, other.always) if one.always and other.always else None
    never = _both(one.never, other.never) if one.never and other.never else None
    return McpApprovals(always or one.always or other.always, never)


def _both(one: McpFilter, other: McpFilter) -> McpFilter:
    """Returns the filter for the tools that match both."""
    if {one.read_only, other.read_only} == {True, False}:
        return McpFilter([])
    names = other.tool_names if one.tool_names is None else one.tool_names
    if names and other.tool_names is not None:
        names = list(filter(set(other.tool_names).__contains__, names))
    return McpFilter(names, other.read_only if one.read_only is None else one.read_only)


def _either(one: McpFilter, other: McpFilter) -> McpFilter:
    """Returns the narrowest filter that has every tool which matches one of them."""
    if [] in (one.tool_names, other.tool_names):
        return other if one.tool_names == [] else one
    names = None
    if one.tool_names and other.tool_names:
        names = list(dict.fromkeys([*one.tool_names, *other.tool_names]))
    return McpFilter(names, one.read_only if one.read_only == other.read_only else None)


@dataclass(frozen=True)
class Policy:
    options: WatchOptions = field(default_factory=WatchOptions)
    task_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))  # the server's
    converses: bool = True  # false where there is only a watch, and so no history
    hears: bool = True
    in_ticks: bool = False  # the client waits for each frame's outcome, and hears nothing between
    may_delegate: bool = True
    in_spare_time: bool = False  # calls come before it
    draws: bool = False  # the engine has a pipeline
    mcp_servers: tuple[str, ...] = ()  # their labels
    cache_salt: str = ""
    minted: MintedPrompt | None = None
    defaults: Defaults = field(default_factory=Defaults)
    grant: Grant | None = None  # of the client secret that opened the session
    agents: Mapping[str, Agent] = field(default_factory=dict)
    key_name: str = ""
    fixed_format: AudioFormat | None = None  # of sound both ways, where the transport decides it

    def for_key(self) -> "Policy":
        kept = {n: a for n, a in self.agents.items() if a.keys is None or self.key_name in a.keys}
        return replace(self, agents=kept)

    def granted(self, grant: Grant) -> "Policy":
        """Returns the policy for a stranger, who is not even told of other servers or of agents."""
        labels = tuple(label for label in self.mcp_servers if label in grant.servers)
        return replace(self, grant=grant, mcp_servers=labels, agents={})

    def agent_of(self, settings: Session) -> Agent | None:
        return self.agents.get(settings.prompt.id) if settings.prompt else None

    def updated(self, before: Session, patch: Json) -> Session:
        """Returns the settings after an update. Any agent that it picks is applied first."""
        agent = None if "prompt" in patch else self.agent_of(before)
        if patch.get("prompt") is not None:
            prompt = converted(patch["prompt"], AgentPrompt, "session.prompt")
            agent = self._agent(prompt.id)
            before = self._merged(before, agent_rules.settings_of(agent, prompt))
        patch = agent_rules.laid_over(agent, patch) if agent else patch
        return self.confined(self._merged(before, patch))

    def confined(self, settings: Session, root: str = "session") -> Session:
        if format := self.fixed_format:
            settings.audio.input.format = settings.audio.output.format = format
        return self.grant.confine(settings, root) if self.grant else settings

    def _merged(self, before: Session, patch: Json) -> Session:
        settings = rules.updated(before, patch)
        self.defaults.fill(settings, patch, before)
        return settings

    def _agent(self, name: str) -> Agent:
        if name in self.agents:
            return self.agents[name]
        cause = f"There is no agent {name!r}; this key has {', '.join(self.agents) or 'none'}."
        if self.grant:
            cause = "Only an API key picks an agent, as it makes the secret or posts the offer."
        raise RequestError(
            ErrorCode.UNKNOWN_AGENT, f"session.prompt.id: {cause}", "session.prompt.id"
        )

    @property
    def delegates(self) -> list[str]:
        """Lists the kinds of work that can be handed on."""
        options = self.options
        kinds = [*options.delegation_urls, *(options.drawing_delegations if self.draws else ())]
        return list(dict.fromkeys(kinds)) if self.may_delegate else []
