"""Applies `session.update` and a response's overrides."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import inspect

from antiphon_gateway.parsing import converted
from antiphon_protocol import audio, limits
from antiphon_protocol.client_events import ResponseOptions
from antiphon_protocol.errors import ErrorCode, RequestError, explain
from antiphon_protocol.ids import new_id
from antiphon_protocol.session import (
    DEFAULT_INSTRUCTIONS,
    McpTool,
    ServerVad,
    Session,
    Tool,
    Transcription,
)

TEMPERATURE = "temperature"  # the key of a session's extras, once a client has set one

# Objects that an update adds to. Any other value is replaced whole.
_MERGED = {"audio", "input", "output", "transcription", "turn_detection", "watch"}
# What null switches off. Elsewhere null means no change, as SDKs write it for an unset field.
_NULLABLE = {
    *("transcription", "turn_detection", "noise_reduction", "idle_timeout_ms"),
    *("language", "languages", "keywords", "tracing", "include", "prompt"),
    "watch",
}
_OVERRIDES = (
    *("instructions", "output_modalities", "max_output_tokens", "audio"),
    *("tools", "tool_choice", "parallel_tool_calls"),
)
# Where an MCP server is, and how to be let in, are for the operator alone to say.
_OPERATORS = ("server_url", "connector_id", "tunnel_id", "headers", "authorization")
_SESSION_TYPE = inspect.type_info(Session)


def new_session(model: str | None = None) -> Session:
    """Returns new settings. With no `model`, they take the name of the one served."""
    return Session(id=new_id("sess"), model=model or "")


def updated(session: Session, patch: dict[str, Any], root: str = "session") -> Session:
    _check_depth(patch, root)
    fixed = {"id": session.id, "object": session.object, "model": session.model}
    try:
        fields = _merge(msgspec.to_builtins(session), patch, root) | fixed
        fields.pop("expires_at", None)  # a session has no end set for it
        result = msgspec.convert(fields, Session)
        size = len(msgspec.json.encode(result))
    except msgspec.ValidationError as error:
        raise _with_suggestion(explain(error, root)) from None
    if size > limits.OTHER_EVENT_BYTES:
        message = f"The settings would take {size} bytes; the limit is {limits.OTHER_EVENT_BYTES}."
        raise RequestError(ErrorCode.TOO_LARGE, message, root)
    functions(result, root)
    mcp_tools(result, root)
    if result.type == "transcription":
        _imply_for_transcription(result, session, patch)
    return result


def _with_suggestion(error: RequestError) -> RequestError:
    """Names the field that a misspelt or misplaced one is most like."""
    if error.code != ErrorCode.UNKNOWN_PARAMETER or not error.param:
        return error
    param = error.param
    paths = list(_paths(_SESSION_TYPE, param.partition(".")[0]))
    near = difflib.get_close_matches(param.rpartition(".")[2], dict(paths), n=1, cutoff=0.8)
    found = [path for name, path in reversed(paths) if name in near]
    if not found or param in found:  # a field of another type of the same object
        return error
    nearest = max(found, key=lambda path: len({*path.split(".")} & {*param.split(".")}))
    return RequestError(error.code, f"{error} Did you mean {nearest}?", param)


def _paths(kind: inspect.Type, parent: str) -> Iterator[tuple[str, str]]:
    """Yields each field's name and path, a level's own after those within them."""
    for each in kind.types if isinstance(kind, inspect.UnionType) else [kind]:
        if isinstance(each, inspect.ListType):
            yield from _paths(each.item_type, f"{parent}[0]")
        elif isinstance(each, inspect.StructType):
            fields = [field for field in each.fields if field.name != "extras"]
            for field in fields:
                yield from _paths(field.type, f"{parent}.{field.name}")
            yield from ((field.name, f"{parent}.{field.name}") for field in fields)


def for_response(session: Session, options: ResponseOptions) -> Session:
    if session.type == "transcription":
        message = "A transcription session makes no responses."
        raise RequestError(ErrorCode.INVALID_VALUE, message, "type")
    if options.conversation not in (None, "auto", "none"):
        message = "response.conversation: Expected 'auto' or 'none'."
        raise RequestError(ErrorCode.INVALID_VALUE, message, "response.conversation")
    patch = {name: value for name in _OVERRIDES if (value := getattr(options, name)) is not None}
    if options.tools:
        patch["tools"] = [_in_full(fields, session) for fields in options.tools]
    if options.temperature is not None:
        patch["extras"] = session.extras | {TEMPERATURE: options.temperature}
    return updated(session, patch, "response") if patch else session


def from_ga_client(patch: dict[str, Any]) -> dict[str, Any]:
    if "extras" in patch:
        message = "session.extras: There is no such field."
        raise RequestError(ErrorCode.UNKNOWN_PARAMETER, message, "session.extras")
    return patch


def functions(session: Session, root: str = "session") -> list[Tool]:
    """Returns the tools that the client runs."""
    found: dict[str, Tool] = {}
    for index, fields in enumerate(session.tools):
        param = f"{root}.tools[{index}]"
        if (kind := fields.get("type") or "function") == "mcp":
            continue
        if kind != "function":
            message = f"{param}.type: Expected 'function' or 'mcp'."
            raise RequestError(ErrorCode.INVALID_VALUE, message, f"{param}.type")
        tool = converted(fields, Tool, param)
        if found.setdefault(tool.name, tool) is not tool:
            message = f"{param}.name: There is already a tool {tool.name!r}."
            raise RequestError(ErrorCode.INVALID_VALUE, message, f"{param}.name")
    return list(found.values())


def mcp_tools(session: Session, root: str = "session") -> list[McpTool]:
    found: dict[str, McpTool] = {}
    for index, fields in enumerate(session.tools):
        if fields.get("type") != "mcp":
            continue
        param = f"{root}.tools[{index}]"
        for name in filter(fields.get, _OPERATORS):
            cause = "Only the operator's MCP servers are called; name one by server_label alone."
            raise RequestError(
                ErrorCode.INVALID_VALUE, f"{param}.{name}: {cause}", f"{param}.{name}"
            )
        tool = converted(fields, McpTool, param)
        if found.setdefault(tool.server_label, tool) is not tool:
            message = f"{param}.server_label: {tool.server_label!r} is declared twice."
            raise RequestError(ErrorCode.INVALID_VALUE, message, f"{param}.server_label")
    return list(found.values())


def voice_of(session: Session) -> str:
    voice = session.audio.output.voice
    return voice if isinstance(voice, str) else voice.get("id", "")


def _imply_for_transcription(session: Session, before: Session, patch: dict[str, Any]) -> None:
    heard, asked = session.audio.input, (patch.get("audio") or {}).get("input") or {}
    heard.transcription = heard.transcription or Transcription()
    model = heard.transcription.model
    is_new = model != (before.audio.input.transcription or Transcription()).model
    # Clients of this hosted model commit their own turns, without saying so.
    if is_new and model == "gpt-live-transcribe" and "turn_detection" not in asked:
        heard.turn_detection = None


def _in_full(fields: dict[str, Any], session: Session) -> dict[str, Any]:
    """Fills in what a response's MCP tool leaves unsaid, from the session's with that label."""
    for known in session.tools:
        if known.get("type") == fields.get("type") == "mcp" and (
            known["server_label"] == fields.get("server_label")
        ):
            return known | {name: value for name, value in fields.items() if value is not None}
    return fields


def _check_depth(patch: dict[str, Any], root: str) -> None:
    level: list[Any] = [patch]
    for _ in range(limits.SETTINGS_DEPTH):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [v for each in nested for v in (each.values() if isinstance(each, dict) else each)]
    if level:
        message = f"{root}: It is nested more than {limits.SETTINGS_DEPTH} levels deep."
        raise RequestError(ErrorCode.INVALID_VALUE, message, root)


def _merge(old: dict[str, Any], patch: dict[str, Any], path: str) -> dict[str, Any]:
    merged = dict(old)
    for name, new in patch.items():
        if name in _MERGED and isinstance(new, dict):
            before = old.get(name)
            if not isinstance(before, dict):
                before = {"type": "server_vad"} if name == "turn_detection" else {}
            same_type = new.get("type", before.get("type")) == before.get("type")
            merged[name] = _merge(before if same_type else {}, new, f"{path}.{name}")
        elif name == "format" and new is not None:
            merged[name] = _format(new, f"{path}.format")
        elif new is not None or (name in old and _is_nullable(name, path)):
            merged[name] = new
    return merged


def _is_nullable(name: str, path: str) -> bool:
    """Null restores any field of a watch. Turn detection has a `threshold` too, which it leaves."""
    return name in _NULLABLE or path.endswith(".watch")


def _format(given: Any, param: str) -> Any:
    if isinstance(given, dict):
        return {key: value for key, value in given.items() if value is not None}
    if not isinstance(given, str) or given not in audio.NAMES:
        message = f"{param}: Expected one of {', '.join(audio.NAMES)}, or a format object."
        raise RequestError(ErrorCode.INVALID_VALUE, message, param)
    return {"type": audio.NAMES[given]}


@dataclass(frozen=True)
class Defaults:
    instructions: str = DEFAULT_INSTRUCTIONS
    silence_ms: int = ServerVad().silence_duration_ms

    def fill(self, session: Session, patch: dict[str, Any], before: Session | None = None) -> None:
        """Sets what the patch left unsaid, in a new session or in one that it made of `before`."""
        if before is None and patch.get("instructions") is None:
            session.instructions = self.instructions
        vad = session.audio.input.turn_detection
        had_vad = before is not None and isinstance(before.audio.input.turn_detection, ServerVad)
        if isinstance(vad, ServerVad) and not had_vad:
            asked = patch
            for name in ("audio", "input", "turn_detection"):
                asked = asked.get(name) or {}
            if asked.get("silence_duration_ms") is None:
                vad.silence_duration_ms = self.silence_ms
