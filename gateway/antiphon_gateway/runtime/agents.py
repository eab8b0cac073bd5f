"""Reads the operator's agents at start-up, and finds their mistakes before any caller does."""

import os
from collections.abc import Collection
from pathlib import Path

import msgspec

from antiphon_gateway.conversation.mcp.tools import check_labels
from antiphon_gateway.conversation.state import agents
from antiphon_gateway.conversation.state import settings as rules
from antiphon_gateway.options import Agent, ServerOptions
from antiphon_protocol.errors import CommandError, RequestError
from antiphon_protocol.session import AgentPrompt


def load_agents(options: ServerOptions, key_names: Collection[str]) -> dict[str, Agent]:
    loaded = {}
    for name, given in options.agents.items():
        try:
            loaded[name] = agent = _with_instructions(given)
            for unknown in set(agent.keys or ()).difference(key_names):
                raise CommandError(f"keys: There is no key named {unknown!r}.")
            for unused in set(agent.variables).difference(agents.variable_names(agent)):
                raise CommandError(f"variables: No text has {{{{{unused}}}}}.")
            prompt = AgentPrompt(name, dict.fromkeys(agents.variable_names(agent), ""))
            patch = rules.from_ga_client(agents.settings_of(agent, prompt))
            settings = rules.updated(rules.new_session(), patch, "")
            check_labels(settings, options.mcp_servers, "")
            if settings.type != "realtime":
                raise CommandError("session.type: An agent's session is a realtime one.")
        except (CommandError, RequestError) as error:
            cause = str(error).removeprefix(".")
            raise CommandError(f"The agent {name!r} is not valid: {cause}") from None
    return loaded


def _with_instructions(agent: Agent) -> Agent:
    if (agent.instructions is None) == (agent.instructions_file is None):
        raise CommandError("Give either instructions or instructions_file.")
    if agent.instructions_file is None:
        return agent
    path = Path(os.environ.get("ANTIPHON_CONFIG", "")).parent / agent.instructions_file
    try:
        return msgspec.structs.replace(agent, instructions=path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CommandError(f"Cannot read {path}: save it as UTF-8.") from None
