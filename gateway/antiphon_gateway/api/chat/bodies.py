"""Declares what is read of a chat request. Each option is honoured, or refused by name."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from antiphon_gateway.api.speech import Voice
from antiphon_gateway.parsing import Json, converted, decoded
from antiphon_protocol import limits
from antiphon_protocol.client_events import Timestamp
from antiphon_protocol.decoding import Decoding
from antiphon_protocol.errors import ErrorCode, RequestError, refuse_given
from antiphon_protocol.session import Text, ToolName

_Name = Annotated[str, Meta(max_length=limits.NAME_CHARS)]
_Stop = Annotated[str, Meta(max_length=limits.STOP_CHARS)]
_Tokens = Annotated[int, Meta(ge=1)]
_VERBOSITY = {"low": "Keep your answer short.", "high": "Answer in full detail."}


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


class ChatToolCall(Struct):
    id: _Name
    function: FunctionBody


class AudioReference(Struct):
    id: str


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Text | list[Part] | None = None
    tool_calls: Annotated[list[ChatToolCall], Meta(max_length=limits.TOOLS)] | None = None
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


class _Stage(Struct):
    max_tokens: Annotated[int, Meta(ge=1)] | None = None


class _Grammars(Struct):
    structured_outputs: object = None
    guided_json: object = None
    guided_regex: object = None
    guided_choice: object = None
    guided_grammar: object = None


class _VllmOptions(_Grammars):
    use_beam_search: object = None
    stop_token_ids: object = None
    include_stop_str_in_output: object = None
    ignore_eos: object = None
    min_tokens: object = None
    truncate_prompt_tokens: object = None
    allowed_token_ids: object = None
    bad_words: object = None
    echo: object = None
    continue_final_message: object = None
    documents: object = None
    chat_template: object = None
    chat_template_kwargs: object = None
    mm_processor_kwargs: object = None


class ReplyOptions(_VllmOptions):
    """These options are read only for a written reply. Ticks and pictures have no use for them."""

    verbosity: Literal["low", "medium", "high"] | None = None
    language: str | None = None  # of the voice
    sampling_params_list: list[Json] | None = None  # the first is the language model's

    reasoning_effort: str | None = None
    web_search_options: object = None
    function_call: object = None
    add_generation_prompt: bool | None = None
    logit_bias: object = None
    moderation: object = None

    def __post_init__(self) -> None:
        refuse_given(self, ["logit_bias"], "Tokens cannot be named by id")
        refuse_given(self, ["moderation"], "No moderation model is served")
        refuse_given(self, _Grammars.__struct_fields__, "Give a JSON schema as response_format")
        refuse_given(self, _VllmOptions.__struct_fields__, "This option of vLLM's is not served")
        if self.web_search_options is not None:  # an empty object switches the search on
            raise _refusal("web_search_options", "The web is not searched")
        if self.function_call not in (None, "none", "auto"):
            raise _refusal("function_call", "Give it as tool_choice")
        if self.reasoning_effort in ("high", "xhigh", "max"):
            raise _refusal("reasoning_effort", "The model is run without reasoning")
        if self.add_generation_prompt is False:
            raise _refusal("add_generation_prompt", "A reply always begins a new message")

    @property
    def instructions(self) -> str:
        return _VERBOSITY.get(self.verbosity or "", "")

    @property
    def max_tokens(self) -> int | None:
        return converted(self._first_stage, _Stage, "sampling_params_list[0]").max_tokens

    def decoding(self, request: bytes) -> Json:
        staged = converted(self._first_stage, Decoding, "sampling_params_list[0]")
        return staged.given() | decoded(request, Decoding).given()

    @property
    def _first_stage(self) -> Json:
        return self.sampling_params_list[0] if self.sampling_params_list else {}


def refuse_other_answers(body: ChatBody) -> None:
    """Refuses to give anything but one choice with no scores, for a reply or for a tick."""
    refuse_given(body, ["logprobs", "top_logprobs", "prompt_logprobs"], "They are not served")
    refuse_given(body, ["functions"], "Give them as tools")
    if (body.n or 1) > 1:
        raise _refusal("n", "A reply has one choice")


def _refusal(param: str, cause: str) -> RequestError:
    return RequestError(ErrorCode.INVALID_VALUE, f"{param}: {cause}.", param)
