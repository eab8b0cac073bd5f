"""Prints calls' records as a table, a transcript or an `eval` script, or saves their sound."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from antiphon_gateway.runtime import record_format as record
from antiphon_gateway.runtime.sound_files import wav_header
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.errors import CommandError
from antiphon_protocol.items import Role
from antiphon_protocol.process.printable import indented, one_line

_COLUMNS = ("STARTED (UTC)", "CALL", "KEY", "AGENT", "SECONDS", "TURNS", "TOKENS", "ENDED")
_SPEAKERS = {"user": "Caller", "assistant": "Agent", "system": "System"}


def run(action: str, call: str, folder: str | None) -> None:
    if action == "list":
        _print(_table(_files(folder)))
        return
    header = record.read_header(path := _find(call, folder))
    if action == "audio":
        _print(_save_sound(header, record.read_lines(path)))
    else:
        _print((_transcript if action == "show" else _script)(header, _as_heard(path)))


def _print(lines: Iterable[str]) -> None:
    try:
        for line in lines:
            print(line, flush=True)
    except BrokenPipeError:  # as under `head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _files(folder: str | None) -> list[Path]:
    if folder is None:
        raise CommandError("--records is required: the folder that the server writes to.")
    try:
        return sorted(p for p in Path(folder).expanduser().iterdir() if p.suffix == record.SUFFIX)
    except OSError as error:
        raise CommandError(f"Cannot read {folder}: {error.strerror}.") from None


def _find(call: str, folder: str | None) -> Path:
    if call.endswith(record.SUFFIX):
        return Path(call)
    files = _files(folder)
    found = files[-1:] if call == "latest" else [each for each in files if f"_{call}" in each.name]
    if len(found) != 1:
        raise CommandError(f"{folder} has {len(found) or 'no'} records that match {call!r}.")
    return found[0]


def _as_heard(path: Path) -> list[record.Line]:
    """Returns the lines but for sound, with each late truncation applied to its message."""
    lines, messages = list[record.Line](), dict[str, record.Message]()
    for line in record.read_lines(path):
        if isinstance(line, record.Truncated):
            if (message := messages.get(line.id)) and message.text != line.text:
                message.whole_text, message.text = message.whole_text or message.text, line.text
        elif not isinstance(line, record.Audio):
            lines.append(line)
        if isinstance(line, record.Message):
            messages[line.id] = line
    return lines


def _table(files: list[Path]) -> Iterator[str]:
    rows: list[tuple[str, ...]] = [_COLUMNS]
    for path in files:
        try:
            rows.append(tuple(map(one_line, _row(record.read_header(path), _as_heard(path)))))
        except CommandError as error:
            print(one_line(str(error)), file=sys.stderr)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _row(header: record.Header, lines: list[record.Line]) -> tuple[str, ...]:
    prompts = [e.prompt for e in lines if isinstance(e, record.Settings) and e.prompt]
    turns = sum(isinstance(e, record.Message) and e.role == "user" for e in lines)
    tokens = sum(e.input_tokens + e.output_tokens for e in lines if isinstance(e, record.Response))
    seconds = max((e.at for e in lines if not isinstance(e, record.Gap)), default=0)
    ended = lines[-1].reason if lines and isinstance(lines[-1], record.End) else "-"
    about = header.call_id, header.key, str(prompts[-1].get("id")) if prompts else "-"
    counts = f"{seconds:.0f}", str(turns), str(tokens)
    return f"{header.started_at:%Y-%m-%d %H:%M:%S}", *about, *counts, ended


def _transcript(header: record.Header, lines: list[record.Line]) -> Iterator[str]:
    started = f"{header.started_at:%Y-%m-%d %H:%M:%S} UTC"
    yield one_line(
        f"{header.call_id}, by {header.transport}, with the key {header.key}, at {started}"
    )
    for line in lines:
        if isinstance(line, record.Gap):
            yield "       (Some lines were not recorded.)"
        elif text := _in_words(line):
            minutes, seconds = divmod(int(line.at), 60)
            yield f"{minutes:2}:{seconds:02}  {indented(text)}"


def _in_words(line: record.Line) -> str:
    match line:
        case record.Settings() if line.prompt or line.metadata:
            named = {"prompt": line.prompt, "metadata": line.metadata}
            return f"({json.dumps({k: v for k, v in named.items() if v}, ensure_ascii=False)})"
        case record.Message():
            marks = " [picture]" * line.pictures + " [cut short]" * (line.whole_text is not None)
            return f"{_SPEAKERS[line.role]}: {line.text}{marks}"
        case record.ToolCall():
            return f"Tool call: {line.name} {line.arguments}"
        case record.ToolOutput():
            return f"Tool {'error' if line.failed else 'output'}: {line.output}"
        case record.Response():
            wait = f", a wait of {sum(line.wait_ms.values())} ms" if line.wait_ms else ""
            tokens = f"{line.input_tokens} tokens read and {line.output_tokens} written"
            return f"({line.status}{wait}, {tokens})" + (f" {line.text}" if line.text else "")
        case record.Restored():
            return "(The call went on from a snapshot.)"
        case record.End():
            return f"Ended: {line.reason}"
    return ""


def _script(header: record.Header, lines: list[record.Line]) -> Iterator[str]:
    """Yields a script whose turns are the caller's, and which expects the same tool calls."""
    settings = next((e for e in reversed(lines) if isinstance(e, record.Settings)), None)
    turns: list[tuple[record.Message, list[record.Message], list[record.ToolCall]]] = []
    for line in lines:
        if isinstance(line, record.Message) and line.role == "user" and line.text:
            turns.append((line, [], []))
        elif turns and isinstance(line, record.Message) and line.role == "assistant":
            turns[-1][1].append(line)
        elif turns and isinstance(line, record.ToolCall):
            turns[-1][2].append(line)
    if not (turns and settings):
        raise CommandError(f"The caller said nothing in {header.call_id}, so it makes no script.")
    yield "# Made from a call's record. Add what each reply must say to its `expect`."
    yield f"version = 1\ninstructions = {_toml(settings.instructions)}"
    for name, tool in _tools(settings, lines).items():
        yield f"\n[tools.{_toml(name)}]"
        yield from (f"{key} = {_toml(value)}" for key, value in tool.items() if value is not None)
    yield f"\n[[cases]]\nname = {_toml(header.call_id)}"
    for said, replies, calls in turns:
        yield f"\n[[cases.turns]]\n{'say' if said.spoken else 'text'} = {_toml(said.text)}"
        yield from (
            f"# The reply was: {one_line(each.whole_text or each.text)}" for each in replies
        )
        expected = [{"name": call.name, "arguments": _arguments(call)} for call in calls]
        yield f"expect.calls = {_toml(expected)}"


def _tools(settings: record.Settings, lines: list[record.Line]) -> dict[str, dict[str, Any]]:
    """Returns each tool with its first output. One of an MCP server is known only by its calls."""
    tools = {
        tool["name"]: {key: tool.get(key) for key in ("description", "parameters")}
        for tool in settings.tools
        if tool.get("type") != "mcp"
    }
    outputs = {e.call_id: e.output for e in lines if isinstance(e, record.ToolOutput)}
    for call in (each for each in lines if isinstance(each, record.ToolCall)):
        tool = tools.setdefault(call.name, {})
        tool["parameters"] = parameters = tool.get("parameters") or {"type": "object"}
        parameters["properties"] = {name: {} for name in _arguments(call)} | parameters.get(
            "properties", {}
        )
        tool.setdefault("output", outputs.get(call.call_id))
    return tools


def _arguments(call: record.ToolCall) -> dict[str, Any]:
    try:
        return msgspec.json.decode(call.arguments, type=dict[str, Any])
    except msgspec.DecodeError:
        return {}


def _toml(value: object) -> str:
    """Writes a value on one line. TOML has no null, so one is left out."""
    if isinstance(value, dict):
        pairs = (f"{_toml(key)} = {_toml(each)}" for key, each in value.items() if each is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(_toml(each) for each in value if each is not None)}]"
    return one_line(json.dumps(value, ensure_ascii=False))


def _save_sound(header: record.Header, lines: Iterable[record.Line]) -> Iterator[str]:
    """Writes a file for each speaker and format, and yields its name."""
    sounds: dict[tuple[Role, AudioFormat], bytearray] = {}
    for line in lines:
        if isinstance(line, record.Audio):
            sounds.setdefault((line.role, line.format), bytearray()).extend(line.data)
    if not sounds:
        raise CommandError(f"{header.call_id} has no sound; the server needs --record-audio.")
    for (role, format), data in sounds.items():
        is_only = sum(each == role for each, _ in sounds) == 1
        kind = "" if is_only else f"-{format.name}-{format.hertz}"
        name = Path(f"{header.call_id}-{_SPEAKERS[role].lower()}{kind}.wav").name
        try:
            with open(name, "wb", opener=record.private) as file:
                file.write(wav_header(format.hertz, len(data), format.type) + data)
        except OSError as error:
            raise CommandError(f"Cannot write {name}: {error.strerror}.") from None
        yield one_line(name)
