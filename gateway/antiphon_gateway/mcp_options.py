"""How the operator describes MCP servers."""

from typing import Annotated

from msgspec import Meta, Struct

from antiphon_protocol import limits
from antiphon_protocol.process.options import about, is_http_url
from antiphon_protocol.session import ServerLabel


class McpServer(Struct, kw_only=True, forbid_unknown_fields=True):
    url: str | None = None
    headers: dict[str, str] = {}

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None

    timeout: Annotated[float, Meta(gt=0)] = 30  # seconds, for a call or a listing
    max_output_chars: Annotated[int, Meta(ge=1, le=limits.TEXT_CHARS)] = 8_000

    def __post_init__(self) -> None:
        if bool(self.url) == bool(self.command):
            raise ValueError("A server needs either a url or a command")
        if self.url and not is_http_url(self.url):
            raise ValueError("A url begins with http:// or https://")
        if (self.args or self.env or self.cwd) if self.url else self.headers:
            raise ValueError("A url takes headers, and a command takes args, env and cwd")


McpServerTable = Annotated[
    dict[ServerLabel, McpServer],
    about('MCP servers that sessions may use, as JSON: {"LABEL": {"url": "http://HOST/mcp"}}'),
]
