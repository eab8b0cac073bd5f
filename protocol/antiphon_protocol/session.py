"""A session's settings, in the shape of OpenAI's GA session object."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from antiphon_protocol import limits
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.errors import form

DEFAULT_INSTRUCTIONS = (
    "You are Antiphon, a friendly assistant. You are talking with the user. "
    "Reply to what they say in one or two short, full sentences, as on the phone. "
    "If asked for a list, ideas or steps, say a few in one flowing sentence, with no numbering."
)

Text = Annotated[str, Meta(max_length=limits.TEXT_CHARS)]
Modalities = Annotated[list[Literal["audio", "text"]], Meta(min_length=1, max_length=1)]
MaxTokens = Annotated[int, Meta(ge=1, le=limits.OUTPUT_TOKENS)] | Literal["inf"]
ToolName = Annotated[
    str,
    form(r"\A[\w.:/-]{1,128}\Z", "a name with no spaces, of 1 to 128 letters, digits and _.:/-"),
]
ServerLabel = Annotated[str, form(r"\A[\w-]{1,64}\Z", "1 to 64 letters, digits, _ and -")]
Eagerness = Literal["auto", "low", "medium", "high"]
Persona = Literal["default", "silent", "talkative"]
Metadata = Annotated[
    dict[
        Annotated[str, Meta(max_length=limits.METADATA_KEY_CHARS)],
        Annotated[str, Meta(max_length=limits.METADATA_VALUE_CHARS)],
    ],
    Meta(max_length=limits.METADATA_PAIRS),
]
_Language = Annotated[str, Meta(max_length=35)]
_Share = Annotated[float, Meta(ge=0, le=1)]
_RequestText = Annotated[str, Meta(max_length=limits.REQUEST_CHARS)]


class _Settings(Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class Transcription(_Settings):
    model: str = "whisper-1"
    language: _Language | UnsetType | None = UNSET
    languages: list[_Language] | UnsetType | None = UNSET
    prompt: Text | UnsetType | None = UNSET
    keywords: list[Text] | UnsetType | None = UNSET
    delay: Any = UNSET


class _TurnDetection(_Settings, tag_field="type"):
    create_response: bool = True
    interrupt_response: bool = True


class ServerVad(_TurnDetection, tag="server_vad"):
    threshold: Annotated[float, Meta(ge=0, le=1)] = 0.5
    prefix_padding_ms: Annotated[int, Meta(ge=0, le=5_000)] = 300
    silence_duration_ms: Annotated[int, Meta(ge=0, le=60_000)] = 500
    idle_timeout_ms: Annotated[int, Meta(ge=100, le=3_600_000)] | None = None


class SemanticVad(_TurnDetection, tag="semantic_vad"):
    eagerness: Eagerness = "auto"


class AudioInput(_Settings):
    format: AudioFormat = field(default_factory=AudioFormat)
    transcription: Transcription | None = None
    noise_reduction: dict[str, Any] | None = None
    turn_detection: ServerVad | SemanticVad | None = field(default_factory=ServerVad)


class AudioOutput(_Settings):
    format: AudioFormat = field(default_factory=AudioFormat)
    voice: str | dict[str, str] = "alloy"
    speed: Annotated[float, Meta(ge=0.25, le=1.5)] = 1.0


class Audio(_Settings):
    input: AudioInput = field(default_factory=AudioInput)
    output: AudioOutput = field(default_factory=AudioOutput)


class Tool(_Settings, forbid_unknown_fields=False):
    """A function, as read from `Session.tools`."""

    name: ToolName
    description: Text | None = None
    parameters: dict[str, Any] | None = None


class McpFilter(_Settings):
    tool_names: list[str] | None = None
    read_only: bool | None = None

    def matches(self, name: str, read_only: bool) -> bool:
        is_named = self.tool_names is None or name in self.tool_names
        return is_named and self.read_only in (None, read_only)


class McpApprovals(_Settings):
    always: McpFilter | None = None
    never: McpFilter | None = None


class McpTool(_Settings, forbid_unknown_fields=False):
    """One of the operator's MCP servers, as read from `Session.tools`."""

    server_label: ServerLabel
    allowed_tools: list[str] | McpFilter | None = None
    require_approval: Literal["always", "never"] | McpApprovals | None = None

    def allows(self, name: str, read_only: bool) -> bool:
        allowed = self.allowed_tools
        wanted = allowed if isinstance(allowed, McpFilter) else McpFilter(allowed)
        return wanted.matches(name, read_only)

    def needs_approval(self, name: str, read_only: bool) -> bool:
        if not isinstance(rule := self.require_approval, McpApprovals):
            return rule != "never"
        always, never = (f and f.matches(name, read_only) for f in (rule.always, rule.never))
        return always or not never


class FunctionChoice(_Settings, tag_field="type", tag="function"):
    name: ToolName


class McpChoice(_Settings, tag_field="type", tag="mcp"):
    server_label: str
    name: str | None = None


class TokenLimits(_Settings):
    post_instructions: Annotated[int, Meta(ge=0)] | UnsetType = UNSET


class RetentionRatio(_Settings, tag_field="type", tag="retention_ratio"):
    retention_ratio: Annotated[float, Meta(ge=0, le=1)]
    token_limits: TokenLimits | UnsetType = UNSET


class Region(Struct, frozen=True, forbid_unknown_fields=True):
    """A part of the frame, in shares of its width and height from the top left."""

    x: _Share
    y: _Share
    width: Annotated[float, Meta(ge=0.02, le=1)]
    height: Annotated[float, Meta(ge=0.02, le=1)]

    def __post_init__(self) -> None:
        if max(self.x + self.width, self.y + self.height) > 1.001:
            raise ValueError("It reaches past the edge of the frame")


class WatchRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    id: Annotated[str, Meta(min_length=1, max_length=64)]
    query: _RequestText | None = None  # in the user's words, which the chat model reads
    question: _RequestText | None = None  # a yes-or-no question, put to each frame as it is
    threshold: _Share | None = None
    region: Region | None = None

    def __post_init__(self) -> None:
        if bool((self.query or "").strip()) == bool((self.question or "").strip()):
            raise ValueError("Give either a query or a question")


class Watch(_Settings):
    """What is null here is left to the server's flags, or to the gate."""

    query: Text | None = None  # one request, whose id is "query"
    requests: Annotated[list[WatchRequest], Meta(max_length=limits.WATCH_REQUESTS)] | None = None
    threshold: _Share | None = None
    persona: Persona | None = None
    cooldown_ms: Annotated[int, Meta(ge=0, le=86_400_000)] | None = None

    def __post_init__(self) -> None:
        ids = [each.id for each in self.requests or ()] + ["query"]
        if len(set(ids)) < len(ids):
            raise ValueError("Each request needs an id of its own, other than 'query'")


class VariableText(_Settings, forbid_unknown_fields=False):
    type: Literal["input_text"]
    text: Text


class AgentPrompt(_Settings):
    """Names one of the server's agents. OpenAI names a stored prompt in the same way."""

    id: Annotated[str, Meta(max_length=limits.NAME_CHARS)]
    variables: dict[str, Text | VariableText] | UnsetType | None = UNSET
    version: str | UnsetType | None = UNSET  # an agent has only one


class Session(_Settings):
    id: str
    model: str
    type: Literal["realtime", "transcription"] = "realtime"
    object: str = "realtime.session"
    instructions: Text = DEFAULT_INSTRUCTIONS
    output_modalities: Modalities = field(default_factory=lambda: ["audio"])
    audio: Audio = field(default_factory=Audio)
    max_output_tokens: MaxTokens = "inf"
    tools: Annotated[list[dict[str, Any]], Meta(max_length=limits.TOOLS)] = []
    tool_choice: Literal["auto", "none", "required"] | FunctionChoice | McpChoice = "auto"
    parallel_tool_calls: bool | UnsetType = UNSET
    truncation: Literal["auto", "disabled"] | RetentionRatio = "auto"
    timings: bool | UnsetType = UNSET
    resumable: bool | UnsetType = UNSET
    watch: Watch | UnsetType | None = UNSET
    prompt: AgentPrompt | None = None
    metadata: Metadata | UnsetType = UNSET  # for the call's record, and the list of calls

    # Accepted and echoed, with no effect.
    tracing: str | dict[str, Any] | None = None
    include: list[str] | None = None
    reasoning: Any = UNSET

    # Fields that only another dialect has. A GA client can neither set nor see them.
    extras: dict[str, Any] = {}
