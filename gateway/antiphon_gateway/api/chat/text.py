"""Answers an ordinary chat request with one out-of-band response."""

import time
from typing import Any

import msgspec

from antiphon_gateway.api.chat.audio import wants_sound
from antiphon_gateway.api.chat.bodies import (
    ChatBody,
    ReplyOptions,
    ToolChoice,
    refuse_other_answers,
)
from antiphon_gateway.api.chat.completions import Ending, Pieces
from antiphon_gateway.api.chat.http_conversation import HttpConversation, refusal_of
from antiphon_gateway.api.chat.messages import Messages
from antiphon_gateway.api.speech import language_code, voice_name
from antiphon_gateway.conversation.state import engine_requests
from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.conversation.state.settings import new_session, updated
from antiphon_gateway.engines.pool import Need
from antiphon_gateway.parsing import decoded
from antiphon_gateway.runtime.driver import Services
from antiphon_gateway.web.auth import credentials_of
from antiphon_gateway.web.endpoint import BufferedRequest
from antiphon_protocol import items, limits
from antiphon_protocol import server_events as server
from antiphon_protocol.client_events import ResponseCreate, ResponseOptions
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import Session

_POLICY = Policy(converses=False, may_delegate=False, in_spare_time=True)
_FIELDS_AT_FAULT = {
    ErrorCode.CONTEXT_TOO_LONG: "messages",
    ErrorCode.INVALID_TOOL_CHOICE: "tool_choice",
    ErrorCode.INVALID_TOOL_SCHEMA: "tools",
    ErrorCode.INVALID_VALUE: "response_format",
    ErrorCode.UNSUPPORTED_LANGUAGE: "language",
}


async def answer(
    services: Services, request: BufferedRequest, body: ChatBody, messages: Messages
) -> Pieces:
    try:
        settings = _settings(body, request.data)
        await messages.read(body.messages)
        need = Need(talks=True, model=body.model)
        policy = credentials_of(request).policy(_POLICY)
        conversation = HttpConversation(settings, policy, services, need, lambda: None)
        request.exits.callback(conversation.end)
        options = ResponseOptions(conversation="none", input=messages.items)
        conversation.give(ResponseCreate(options), time.monotonic())
        while not isinstance(output := await conversation.next_output(), server.ResponseDone):
            if isinstance(output, server.Error):
                raise refusal_of(output.error)
            if isinstance(output, server.TextDelta | server.TranscriptDelta | server.AudioDelta):
                yield output.delta
    except RequestError as error:
        raise messages.in_chat_terms(error) from None
    reply = output.response
    if failure := (reply.status_details or {}).get("error"):
        code = failure["code"]
        raise RequestError(code, failure["message"], _FIELDS_AT_FAULT.get(code))
    ending = Ending("length" if reply.status == "incomplete" else "stop")
    for item in reply.output:
        if isinstance(item, items.FunctionCall):
            ending.finish_reason = "tool_calls"
            yield item
    ending.count(reply)
    yield ending


def _settings(body: ChatBody, data: bytes) -> Session:
    refuse_other_answers(body)
    options = decoded(data, ReplyOptions)
    given = body.max_completion_tokens or body.max_tokens or options.max_tokens
    most = given or limits.OUTPUT_TOKENS
    voice = voice_name(body.audio.voice if body.audio else None, body.voice, body.speaker)
    choice: Any = body.tool_choice
    if isinstance(choice, ToolChoice):
        choice = {"type": "function", "name": choice.function.name}
    stops = [body.stop] if isinstance(body.stop, str) else body.stop or []
    patch = {
        "instructions": options.instructions,
        "output_modalities": ["audio" if wants_sound(body) else "text"],
        "audio": {"output": {"voice": voice or None}},
        "max_output_tokens": min(most, limits.OUTPUT_TOKENS),
        "truncation": "disabled",
        "tools": [tool.function | {"type": "function"} for tool in body.tools or ()],
        "tool_choice": choice,
        "parallel_tool_calls": body.parallel_tool_calls,
        "extras": {
            engine_requests.STOPS: list(filter(None, stops)),
            engine_requests.SCHEMA: _schema(body),
            engine_requests.DECODING: options.decoding(data),
            engine_requests.LANGUAGE: language_code(options.language),
        },
    }
    try:
        return updated(new_session(body.model), patch)
    except RequestError as error:  # nothing else in the patch can be too large or too deep
        if error.param != "session":
            raise
        message = f"tools: {error.message.removeprefix('session: ')}"
        raise RequestError(error.code, message, "tools") from None


def _schema(body: ChatBody) -> str | None:
    if (format := body.response_format) is None or format.type == "text":
        return None
    given = format.json_schema.schema if format.json_schema else None
    return msgspec.json.encode(given or {"type": "object"}).decode()
