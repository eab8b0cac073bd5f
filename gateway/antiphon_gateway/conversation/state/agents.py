"""Makes one of the operator's agents, with a caller's variables, into a session's settings."""

import re
from collections.abc import Mapping

from antiphon_gateway.options import Agent
from antiphon_gateway.parsing import Json
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import AgentPrompt

_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_PARAM = "session.prompt.variables"


def variable_names(agent: Agent) -> set[str]:
    return {*_VARIABLE.findall(agent.instructions or ""), *_VARIABLE.findall(agent.greeting)}


def settings_of(agent: Agent, prompt: AgentPrompt) -> Json:
    """Returns the agent as an update, or raises if the variables do not fit it."""
    greeting_of(agent, prompt)  # so that one that is too long is refused now
    instructions = _filled(agent.instructions or "", _values(agent, prompt), limits.TEXT_CHARS)
    patch = agent.session | {"instructions": instructions, "tools": _tools(agent)}
    if agent.voice:
        patch = _with_audio(patch, "output", voice=agent.voice)
    if agent.turn_detection is not True:
        patch = _with_audio(patch, "input", turn_detection=agent.turn_detection or None)
    return patch


def greeting_of(agent: Agent, prompt: AgentPrompt) -> str:
    return _filled(agent.greeting, _values(agent, prompt), limits.SPEECH_CHARS).strip()


def laid_over(agent: Agent, patch: Json) -> Json:
    """Returns what an update asks for beside its agent. Its tools join the agent's."""
    rest = dict(patch)
    if patch.get("prompt") and patch.get("instructions") == "":  # as SDKs send for none
        del rest["instructions"]
    if isinstance(tools := patch.get("tools"), list):
        given = [_name_of(tool) for tool in tools if isinstance(tool, dict)]
        rest["tools"] = [*(tool for tool in _tools(agent) if _name_of(tool) not in given), *tools]
    return rest


def _tools(agent: Agent) -> list[Json]:
    servers = ({"server_label": s} if isinstance(s, str) else s for s in agent.mcp_servers)
    return [
        *({"type": "function"} | tool for tool in (*agent.tools, *agent.backend_tools)),
        *({"type": "mcp", "require_approval": "never"} | server for server in servers),
    ]


def _name_of(tool: Json) -> tuple[object, object]:
    return tool.get("name"), tool.get("server_label")


def _with_audio(patch: Json, side: str, **fields: object) -> Json:
    audio = patch.get("audio", {})
    if not (isinstance(audio, dict) and isinstance(audio.get(side, {}), dict)):
        return patch  # which is refused, with the field's name
    return patch | {"audio": audio | {side: audio.get(side, {}) | fields}}


def _values(agent: Agent, prompt: AgentPrompt) -> dict[str, str]:
    given = {n: v if isinstance(v, str) else v.text for n, v in (prompt.variables or {}).items()}
    names, values = variable_names(agent), agent.variables | given
    for name in sorted(given.keys() - names):
        param = f"{_PARAM}.{name[:100]}"
        message = f"{param}: The agent has no such variable."
        raise RequestError(ErrorCode.UNKNOWN_PARAMETER, message, param)
    for name in sorted(names - values.keys()):
        message = f"{_PARAM}.{name}: This variable has no default, so it is required."
        raise RequestError(ErrorCode.MISSING_PARAMETER, message, f"{_PARAM}.{name}")
    return values


def _filled(template: str, values: Mapping[str, str], most_chars: int) -> str:
    """Fills the template in one pass, so that a value is never itself read as a template."""
    growth = sum(len(values[found[1]]) - len(found[0]) for found in _VARIABLE.finditer(template))
    if (size := len(template) + growth) > most_chars:
        message = f"{_PARAM}: A text would have {size} characters, and its limit is {most_chars}."
        raise RequestError(ErrorCode.TOO_LARGE, message, _PARAM)
    return _VARIABLE.sub(lambda found: values[found[1]], template)
