"""Conversation items and responses, as events carry them."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field, structs

from antiphon_protocol import limits
from antiphon_protocol.session import Text, ToolName

Id = Annotated[str, Meta(min_length=1, max_length=limits.ID_CHARS)]
Role = Literal["system", "user", "assistant"]
ResponseStatus = Literal["in_progress", "completed", "cancelled", "incomplete", "failed"]


class _Part(Struct, tag_field="type"):
    pass


class InputText(_Part, tag="input_text"):
    text: Text


class InputAudio(_Part, tag="input_audio"):
    audio: bytes | UnsetType = UNSET
    transcript: Text | None = None


class InputImage(_Part, tag="input_image"):
    image_url: str | UnsetType = UNSET
    detail: Literal["auto", "low", "high"] | UnsetType | None = UNSET


class OutputText(_Part, tag="output_text"):
    text: Text


class OutputAudio(_Part, tag="output_audio"):
    transcript: Text | None = ""


Part = InputText | InputAudio | InputImage | OutputText | OutputAudio


class _Item(Struct, tag_field="type", kw_only=True):
    id: Id | None = None
    object: str | None = "realtime.item"
    status: Literal["in_progress", "completed", "incomplete"] | None = "completed"


class Message(_Item, tag="message", kw_only=True):
    role: Role
    content: Annotated[list[Part], Meta(max_length=limits.ITEM_PARTS)]


class FunctionCall(_Item, tag="function_call", kw_only=True):
    name: ToolName
    arguments: Text  # JSON
    call_id: Id | None = None


class FunctionCallOutput(_Item, tag="function_call_output", kw_only=True):
    call_id: Id
    output: Text


class _McpError(Struct, tag_field="type"):
    pass


class McpProtocolError(_McpError, tag="protocol_error"):
    code: int  # JSON-RPC's
    message: str


class McpHttpError(_McpError, tag="http_error"):
    code: int
    message: str


class McpToolError(_McpError, tag="tool_execution_error"):
    message: str


McpError = McpProtocolError | McpHttpError | McpToolError


class McpListedTool(Struct):
    name: str
    input_schema: dict[str, Any]
    description: str | None = None
    annotations: dict[str, Any] | None = None

    @property
    def is_read_only(self) -> bool:
        return (self.annotations or {}).get("readOnlyHint") is True


class McpListTools(_Item, tag="mcp_list_tools", kw_only=True):
    server_label: str
    tools: list[McpListedTool]


class McpCall(_Item, tag="mcp_call", kw_only=True):
    server_label: str
    name: str
    arguments: str = ""  # JSON
    approval_request_id: Id | None = None
    output: str | None = None
    error: McpError | None = None


class McpApprovalRequest(_Item, tag="mcp_approval_request", kw_only=True):
    server_label: str
    name: str
    arguments: str


class McpApprovalResponse(_Item, tag="mcp_approval_response", kw_only=True):
    approval_request_id: Id
    approve: bool
    reason: Text | None = None


class ItemReference(Struct, tag_field="type", tag="item_reference"):
    id: Id


McpRecord = McpListTools | McpApprovalRequest | McpApprovalResponse  # the model reads none
Item = Message | FunctionCall | FunctionCallOutput | McpCall | McpRecord


class TokenDetails(Struct):
    text_tokens: int = 0
    audio_tokens: int = 0


class CachedTokenDetails(TokenDetails):
    image_tokens: int = 0


class InputTokenDetails(CachedTokenDetails):
    cached_tokens: int = 0
    cached_tokens_details: CachedTokenDetails = field(default_factory=CachedTokenDetails)


class Usage(Struct):
    total_tokens: int
    input_tokens: int
    output_tokens: int
    input_token_details: InputTokenDetails
    output_token_details: TokenDetails


class Response(Struct, kw_only=True):
    id: str
    object: str = "realtime.response"
    status: ResponseStatus = "in_progress"
    status_details: dict[str, Any] | None = None
    output: list[Item] = []
    conversation_id: str | None = None
    output_modalities: list[Literal["audio", "text"]] = []
    max_output_tokens: int | Literal["inf"] = "inf"
    audio: dict[str, Any] | None = None
    usage: Usage | None = None
    metadata: dict[str, str] | None = None

    def lost(self) -> "Response":
        """Returns this response as it is reported when its gateway has died under it."""
        message = "The server was restarted."
        error = {"type": "server_error", "code": "server_error", "message": message}
        details = {"type": "failed", "error": error}
        return structs.replace(self, status="failed", status_details=details)
