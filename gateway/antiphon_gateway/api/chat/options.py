"""A chat request's fields about how its reply is written: each is honoured, or refused by name."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from antiphon_gateway.api.chat.bodies import ChatBody
from antiphon_gateway.parsing import Json, converted, decoded
from antiphon_protocol.decoding import Decoding
from antiphon_protocol.errors import ErrorCode, RequestError, refuse_given

_VERBOSITY = {"low": "Keep your answer short.", "high": "Answer in full detail."}
_VLLMS_OWN = (
    *("use_beam_search", "stop_token_ids", "include_stop_str_in_output", "ignore_eos"),
    *("min_tokens", "truncate_prompt_tokens", "allowed_token_ids", "bad_words", "echo"),
    *("continue_final_message", "documents", "chat_template", "chat_template_kwargs"),
    "mm_processor_kwargs",
)
_GRAMMARS = ("structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar")


class _Stage(Struct):
    max_tokens: Annotated[int, Meta(ge=1)] | None = None


class Options(Struct):
    """These are read only for a written reply. Ticks and pictures have no use for them."""

    verbosity: Literal["low", "medium", "high"] | None = None
    language: str | None = None  # of the voice
    sampling_params_list: list[Json] | None = None  # the first is the language model's

    reasoning_effort: str | None = None
    web_search_options: object = None
    function_call: object = None
    add_generation_prompt: bool | None = None
    logit_bias: object = None
    moderation: object = None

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
    structured_outputs: object = None
    guided_json: object = None
    guided_regex: object = None
    guided_choice: object = None
    guided_grammar: object = None

    def __post_init__(self) -> None:
        refuse_given(self, ["logit_bias"], "Tokens cannot be named by id")
        refuse_given(self, ["moderation"], "No moderation model is served")
        refuse_given(self, _GRAMMARS, "Give a JSON schema as response_format")
        refuse_given(self, _VLLMS_OWN, "This option of vLLM's is not served")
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
    """A reply, or a tick's, is one choice with no scores."""
    refuse_given(body, ["logprobs", "top_logprobs", "prompt_logprobs"], "They are not served")
    refuse_given(body, ["functions"], "Give them as tools")
    if (body.n or 1) > 1:
        raise _refusal("n", "A reply has one choice")


def _refusal(param: str, cause: str) -> RequestError:
    return RequestError(ErrorCode.INVALID_VALUE, f"{param}: {cause}.", param)
