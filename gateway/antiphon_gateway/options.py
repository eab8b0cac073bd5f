"""Declares the gateway's options. Those for watching keep the names that vLLM-Omni gives them."""

import ipaddress
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from antiphon_protocol import limits
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.options import (
    DRAIN_SECONDS,
    DrainTimeout,
    LinkKeysFile,
    about,
    is_http_url,
    needing,
    with_aliases,
)
from antiphon_protocol.session import DEFAULT_INSTRUCTIONS, Persona, ServerLabel, ServerVad, Text

_NAME = r"^[a-z0-9-]{1,32}\Z"
_NAME_FORM = "of up to 32 small letters, digits and hyphens"
_KEY = r"^[!-+\--~]+\Z"  # what a header can carry, less the comma that parts a list
_KeyName = Annotated[str, Meta(pattern=_NAME)]
_SERVER = r"[\w.-]+(:\d{1,5})?"
_STUN_URL = rf"^stun:{_SERVER}\Z"
_TURN_URL = rf"^(turn:{_SERVER}(\?transport=(udp|tcp))?|turns:{_SERVER})\Z"
_RayAddress = Annotated[str | None, about("a Ray cluster for the engines: auto, or HOST:PORT")]
_Share = Annotated[float, Meta(ge=0, le=1)]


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


class Agent(Struct, kw_only=True, forbid_unknown_fields=True):
    """An agent is a session's settings, kept on the server. See docs/agents.md."""

    instructions: Text | None = None
    instructions_file: str | None = None
    variables: dict[str, Text] = {}  # their defaults
    greeting: Annotated[str, Meta(max_length=limits.SPEECH_CHARS)] = ""
    voice: str | None = None
    turn_detection: dict[str, Any] | bool = True  # false is for manual turns
    tools: list[dict[str, Any]] = []  # that the caller's client runs
    backend_tools: list[dict[str, Any]] = []  # that a back end runs, on a sideband
    mcp_servers: list[str | dict[str, Any]] = []
    max_seconds: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    may_end_call: bool = False
    keys: list[str] | None = None  # the names of those that may use it, if not all may
    session: dict[str, Any] = {}  # any other settings


RecordsFolder = Annotated[str | None, about("a folder with a JSON Lines file for each call")]


class ServerOptions(Struct, kw_only=True):
    host: Annotated[str, about("the address to listen on")] = "127.0.0.1"
    port: Annotated[int, about("the port to listen on; 0 picks a free one", ge=0, le=65535)] = 8000
    api_key: Annotated[
        list[Annotated[str, Meta(pattern=_KEY)]],
        with_aliases(
            "a key for clients, in ASCII with no space or comma; several keep users apart",
            "--auth-token",
        ),
    ] = []
    named_keys: Annotated[
        dict[_KeyName, Annotated[str, Meta(pattern=_KEY)]],
        about(f'more keys, with names {_NAME_FORM} for records and metrics: {{"NAME": "KEY"}}'),
    ] = {}
    no_auth: Annotated[bool, about("admit anyone, on any address")] = False
    lan: Annotated[bool, about("also serve HTTPS for a phone, and print a link as a QR code")] = (
        False
    )
    ssl_certfile: Annotated[str | None, about("serve HTTPS with this PEM certificate")] = None
    ssl_keyfile: Annotated[str | None, about("its private key, if that is another file")] = None
    ssl_ca_certs: Annotated[
        str | None,
        needing("ssl_certfile", "PEM certificates that clients' own are checked against"),
    ] = None
    ssl_cert_reqs: Annotated[
        Annotated[int, Meta(ge=0, le=2)] | None,
        needing(
            "ssl_ca_certs", "a client's certificate: 0 ignored, 1 optional, 2 required (default)"
        ),
    ] = None
    forwarded_allow_ips: Annotated[
        list[str], about("proxies, besides loopback, whose X-Forwarded headers are believed")
    ] = []
    allow_origin: Annotated[list[str], about("web origins whose pages may connect")] = []
    allow_host: Annotated[list[str], about("host names that the server answers to")] = []
    served_model_name: Annotated[str | None, about("the model's name as clients see it")] = None
    gateway_name: Annotated[
        Annotated[str, Meta(pattern=_NAME)] | None,
        about(f"a name {_NAME_FORM}, by which a proxy routes a resume"),
    ] = None
    max_sessions: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        about("how many calls may be open at once (default: all that the engines hold)"),
    ] = None
    max_sessions_per_key: Annotated[
        Annotated[int, Meta(ge=1)] | None, about("how many of them one API key may have")
    ] = None
    max_idle: Annotated[
        float, about("seconds with no event after which a call is closed", gt=0, le=1e9)
    ] = limits.IDLE_SECONDS
    instructions: Annotated[
        str, about("the system prompt of sessions that set none", max_length=limits.TEXT_CHARS)
    ] = DEFAULT_INSTRUCTIONS
    silence_ms: Annotated[
        int, about("the silence that ends a turn, unless its session says", ge=0, le=60_000)
    ] = ServerVad().silence_duration_ms
    drain_timeout: DrainTimeout = DRAIN_SECONDS
    mcp_servers: McpServerTable = {}
    agents: Annotated[
        dict[ServerLabel, Agent],
        about('agents that sessions may pick, as JSON: {"NAME": {"instructions": "..."}}'),
    ] = {}
    records: RecordsFolder = None
    record_audio: Annotated[bool, needing("records", "put each call's sound in its record")] = False

    webrtc_address: Annotated[
        str | None, about("the IP address that WebRTC peers call (default: where the offer came)")
    ] = None
    webrtc_ports: Annotated[
        Annotated[str, Meta(pattern=r"^\d{1,5}-\d{1,5}\Z")] | None,
        about("the UDP ports for WebRTC, one for each call, as FIRST-LAST"),
    ] = None
    stun_url: Annotated[
        Annotated[str, Meta(pattern=_STUN_URL)] | None,
        about("a STUN server for WebRTC, as stun:HOST:PORT"),
    ] = None
    turn_url: Annotated[
        Annotated[str, Meta(pattern=_TURN_URL)] | None,
        about("a TURN server for WebRTC, as turn:HOST:PORT or turns:HOST:PORT"),
    ] = None
    turn_username: Annotated[str | None, needing("turn_url", "the TURN server's user")] = None
    turn_password: Annotated[str | None, needing("turn_url", "that user's password")] = None

    def __post_init__(self) -> None:
        if len(set(self.keys)) < len(set(self.api_key)) + len(self.named_keys):
            raise CommandError("A named key must differ from every other key.")
        if self.turn_url and not (self.turn_username and self.turn_password):
            raise CommandError("--turn-url needs --turn-username and --turn-password.")
        if (ports := self.webrtc_port_range) and not 0 < ports[0] <= ports[1] <= 65_535:
            raise CommandError("--webrtc-ports is not valid: Expected FIRST-LAST, up to 65535.")
        try:
            ipaddress.ip_address(self.webrtc_address or "::")
        except ValueError:
            raise CommandError("--webrtc-address is not valid: Expected an IP address.") from None

    @property
    def keys(self) -> list[str]:
        """Lists every API key. A key's place in the list is the `owner` of its work."""
        return [*self.api_key, *self.named_keys.values()]

    @property
    def webrtc_port_range(self) -> tuple[int, int] | None:
        first, _, last = (self.webrtc_ports or "").partition("-")
        return (int(first), int(last)) if first else None


class GatewayOptions(ServerOptions, kw_only=True):
    engine: Annotated[list[str], about("the engines: each ipc://PATH or tcp://HOST:PORT")] = []
    link_keys: LinkKeysFile = None
    ray: _RayAddress = None


class RayOptions(Struct, kw_only=True):
    engines: Annotated[int, about("how many engines to run", ge=0, le=10_000)] = 1
    ray: _RayAddress = None
    ray_group: Annotated[str, needing("ray", f"a name on Ray, {_NAME_FORM}", pattern=_NAME)] = (
        "default"
    )
    ray_cpus: Annotated[int, needing("ray", "the cores that Ray gives each engine", ge=1)] = 2
    ray_gpus: Annotated[
        Annotated[float, Meta(ge=0)] | None,
        needing("ray", "the GPUs that Ray gives each engine (default: as many as its flags use)"),
    ] = None


class WatchOptions(Struct, kw_only=True):
    interaction: Annotated[bool, about("take every chat request as a JoyVL tick")] = False
    persona: Annotated[Persona, about("how a watch behaves, unless its session says")] = "default"
    gate_threshold: Annotated[_Share | None, about("the score at which a watch speaks")] = None
    threshold: Annotated[_Share | None, about("the same, by its name in a session")] = None
    cooldown_ms: Annotated[
        Annotated[int, Meta(ge=0)] | None,
        about("the least time between a watch's remarks, unless its session says"),
    ] = None
    max_tokens: Annotated[
        int,
        with_aliases(
            "the longest remark of a watch", "--max-new-tokens", ge=1, le=limits.OUTPUT_TOKENS
        ),
    ] = 128
    response_dedup_threshold: Annotated[
        float, about("a remark this like the last one is not made", gt=0, le=1)
    ] = 1.0
    no_force_silence: Annotated[bool, about("let ticks be answered before any query")] = False
    chunk_frames: Annotated[int, about("frames in one summary; 0 never closes a chunk", ge=0)] = 100
    no_memory: Annotated[bool, about("take no notes of what a watch sees")] = False
    idle_timeout: Annotated[
        float, about("seconds after which a silent Mage-VL socket closes", gt=0)
    ] = limits.DIALECT_IDLE_SECONDS
    max_message_bytes: Annotated[
        int, about("the largest event on a Mage-VL socket", ge=1, le=limits.SOCKET_MESSAGE_BYTES)
    ] = limits.MAGE_MESSAGE_BYTES

    no_delegation: Annotated[bool, about("delegate nothing, whatever else is set")] = False
    delegation_kind: Annotated[
        Literal["chat", "image", "edit", "router"], about("what --delegation-backend-url does")
    ] = "chat"
    delegation_backend_url: Annotated[
        str | None, about("an OpenAI-compatible server for hard questions, as http://HOST/v1")
    ] = None
    delegation_model: Annotated[str | None, about("its model (default: the served one's name)")] = (
        None
    )
    delegation_api_key: Annotated[str | None, about("the key for every delegation server")] = None
    delegation_image_url: Annotated[
        str | None, needing("delegation_kind=router", "the router's server for new pictures")
    ] = None
    delegation_edit_url: Annotated[
        str | None, needing("delegation_kind=router", "the router's server for edits")
    ] = None
    delegation_edit_model: Annotated[str | None, about("the model for edits")] = None
    delegation_timeout: Annotated[float, about("seconds that a delegation may take", gt=0)] = 300

    @property
    def delegation_urls(self) -> dict[str, str]:
        """This maps each kind of delegated work to the server that does it."""
        urls: dict[str, str | None] = {self.delegation_kind: self.delegation_backend_url}
        if self.delegation_kind == "router":
            urls = {
                "chat": self.delegation_backend_url,
                "image": self.delegation_image_url,
                "edit": self.delegation_edit_url,
            }
        return {
            kind: url.rstrip("/") for kind, url in urls.items() if url and not self.no_delegation
        }

    @property
    def drawing_delegations(self) -> list[str]:
        """The server's own pipeline does these kinds, where no other server is named."""
        asked = (self.delegation_kind,) if self.delegation_kind != "router" else ("image", "edit")
        return [kind for kind in asked if kind != "chat" and not self.no_delegation]
