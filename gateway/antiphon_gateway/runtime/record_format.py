"""Defines the lines of a call's record, and reads them. See docs/records.md."""

import contextlib
import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.errors import CommandError
from antiphon_protocol.items import Role

VERSION = 1
SUFFIX = ".jsonl"


class Header(Struct, tag_field="type", tag="header"):
    version: int
    call_id: str
    key: str
    transport: str
    started_at: datetime

    @property
    def file_name(self) -> str:
        """It has the key's name, so that no key's call can be written into another's record."""
        return f"{self.started_at:%Y%m%dT%H%M%SZ}_{self.key}_{self.call_id}{SUFFIX}"


class _Line(Struct, tag_field="type", omit_defaults=True):
    at: float  # seconds since the call began


class Settings(_Line, tag="settings"):
    instructions: str
    tools: list[dict[str, Any]]
    voice: str
    prompt: dict[str, Any] | None = None
    metadata: dict[str, str] = {}


class Message(_Line, tag="message"):
    id: str
    role: Role
    text: str  # as it was heard
    spoken: bool = False
    whole_text: str | None = None  # of a reply that was cut short
    pictures: int = 0


class Truncated(_Line, tag="truncated"):
    """The client has said, after a message was written, that less of it was heard."""

    id: str
    text: str


class ToolCall(_Line, tag="tool_call"):
    call_id: str
    name: str
    arguments: str
    mcp_server: str | None = None


class ToolOutput(_Line, tag="tool_output"):
    call_id: str
    output: str
    failed: bool = False


class Response(_Line, tag="response"):
    id: str
    status: str
    input_tokens: int
    output_tokens: int
    wait_ms: dict[str, int] = {}  # for its first output, by stage
    metadata: dict[str, str] | None = None
    text: str | None = None  # of one that is not in the conversation, and so has no message


class Audio(_Line, tag="audio"):
    role: Role
    format: AudioFormat
    data: bytes


class Restored(_Line, tag="restored"):
    """The call has gone on from a snapshot."""


class End(_Line, tag="end"):
    reason: str


class Gap(Struct, tag_field="type", tag="gap"):
    """Some lines are missing here: the disk was full or slow, or the record is at its limit."""


Line = (
    Settings | Message | Truncated | ToolCall | ToolOutput | Response | Audio | Restored | End | Gap
)


class _Versioned(Struct):
    version: int


def private(path: str, flags: int) -> int:
    """Opens a file that, if it is new, only its owner may read."""
    return os.open(path, flags, 0o600)


def read_header(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            first = file.readline(4_096)
        if (version := msgspec.json.decode(first, type=_Versioned).version) != VERSION:
            raise CommandError(f"{path} is of version {version}, and this reads {VERSION}.")
        return msgspec.json.decode(first, type=Header)
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise CommandError(f"{path} is not the record of a call.") from None


def read_lines(path: Path) -> Iterator[Line]:
    """Yields the lines after the header, less any that a kill has cut, or of an unknown type."""
    decode = msgspec.json.Decoder(Line).decode
    with path.open("rb") as file:
        for text in file:
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                yield decode(text)
