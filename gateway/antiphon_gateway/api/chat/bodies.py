"""What is read of a chat request. `options.py` has the fields about how the reply is written."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from antiphon_gateway.api.speech import Voice
from antiphon_protocol import limits
from antiphon_protocol.client_events import Timestamp
from antiphon_protocol.session import Text, ToolName

_Name = Annotated[str, Meta(max_length=limits.NAME_CHARS)]
_Stop = Annotated[str, Meta(max_length=limits.STOP_CHARS)]
_Tokens = Annotated[int, Meta(ge=1)]


class Url(Struct):
    url: str


class InputAudio(Struct):
    data: str


def url_of(given: Url | str | None) -> str | None:
    return given.url if isinstance(given, Url) else given


class Part(Struct):
    type: str = ""
    text: Text | None = None
    image_url: Url | str | None = None
    video_url: Url | str | None = None
    audio_url: Url | str | None = None
    input_audio: InputAudio | None = None
    refusal: Text | None = None
    timestamp_ms: Timestamp | None = None

    @property
    def picture(self) -> str | None:
        return url_of(self.image_url) if self.type == "image_url" else None


class FunctionBody(Struct):
    name: ToolName
    arguments: Text = "{}"


class ToolCall(Struct):
    id: _Name
    function: FunctionBody


class AudioReference(Struct):
    id: str


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Text | list[Part] | None = None
    tool_calls: Annotated[list[ToolCall], Meta(max_length=limits.TOOLS)] | None = None
    tool_call_id: _Name | None = None
    audio: AudioReference | None = None
    name: _Name | None = None
    refusal: Text | None = None
    function_call: object = None

    @property
    def parts(self) -> list[Part]:
        return self.content if isinstance(self.content, list) else [Part("text", self.content)]


class StreamOptions(Struct):
    include_usage: bool | None = None


class Tool(Struct):
    function: dict[str, Any]
    type: Literal["function"] = "function"


class ToolChoice(Struct):
    function: FunctionBody


class JsonSchema(Struct):
    schema: dict[str, Any] | None = None


class ResponseFormat(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class AudioOptions(Struct):
    format: Literal["wav", "pcm", "pcm16", "mp3", "opus", "aac", "flac"] = "wav"
    voice: Voice = None


class SessionBody(Struct, kw_only=True):
    session_id: _Name | None = None
    user: _Name | None = None


class PersonaBody(SessionBody):
    persona: str | None = None


class ChatBody(SessionBody):
    messages: Annotated[list[ChatMessage], Meta(max_length=limits.ITEMS)] = []
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    max_tokens: _Tokens | None = None
    max_completion_tokens: _Tokens | None = None
    model: str | None = None
    modalities: list[Literal["text", "audio", "image"]] | None = None
    audio: AudioOptions | None = None
    voice: Voice = None
    speaker: Voice = None
    sampling_params_list: object = None  # only vLLM-Omni's clients send it
    tools: Annotated[list[Tool], Meta(max_length=limits.TOOLS)] | None = None
    tool_choice: Literal["auto", "none", "required"] | ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    response_format: ResponseFormat | None = None
    stop: _Stop | Annotated[list[_Stop], Meta(max_length=limits.STOP_SEQUENCES)] | None = None
    n: _Tokens | None = None
    logprobs: bool | None = None
    top_logprobs: object = None
    prompt_logprobs: object = None
    functions: object = None
    timestamp_ms: Timestamp | None = None  # of a tick's first frame
    clear_query: bool = False
