"""Turns a chat request's messages into a conversation's items."""

import re

from antiphon_gateway.api.chat.audio import Transcripts
from antiphon_gateway.api.chat.bodies import ChatMessage, Part, url_of
from antiphon_gateway.api.transcriptions import passages
from antiphon_gateway.conversation.input.events import InputVideo
from antiphon_gateway.parsing import inline_bytes
from antiphon_gateway.runtime.engine_jobs import EngineJobs
from antiphon_protocol import items, limits
from antiphon_protocol.errors import ErrorCode, RequestError

_ITEM_PATH = re.compile(r"response\.input\[(\d+)\](\.call_id)?")
_RENAMED = {"response.input": "messages", "response.tools": "tools", "session.tools": "tools"}


class Messages:
    def __init__(self, jobs: EngineJobs, transcripts: Transcripts) -> None:
        self._jobs, self._transcripts = jobs, transcripts
        self.items: list[items.Item | items.ItemReference] = []
        self._paths: list[str] = []  # of each item, in the request
        self._videos: set[str] = set()
        self._names_replies = False

    async def read(self, messages: list[ChatMessage]) -> None:
        if not messages:
            message = "messages: Give at least one."
            raise RequestError(ErrorCode.MISSING_PARAMETER, message, "messages")
        # A model copies a name that it sees on its own replies, so one alone is left off.
        self._names_replies = (
            len({m.name for m in messages if m.role == "assistant" and m.name}) > 1
        )
        for at, each in enumerate(messages):
            made = await self._items(each, path := f"messages[{at}]")
            self.items += made
            self._paths += [path] * len(made)
            if len(self.items) > limits.ITEMS:
                message = f"messages: The limit is {limits.ITEMS} messages and tool calls in all."
                raise RequestError(ErrorCode.TOO_LARGE, message, "messages")

    def in_chat_terms(self, error: RequestError) -> RequestError:
        """Returns the same error, about the field that the client sent."""
        param = given = error.param or ""
        if match := _ITEM_PATH.match(param):
            field = ".tool_call_id" if match[2] else ""
            param = self._paths[int(match[1])] + field + param[match.end() :]
        for ours, theirs in _RENAMED.items():
            param = param.replace(ours, theirs, 1)
        param = re.sub(r"^(tools\[\d+\])", r"\1.function", param)
        if (part := param.removesuffix(".image_url")) in self._videos and part != param:
            param = f"{part}.video_url"
        return RequestError(error.code, error.message.replace(given, param, 1), param or None)

    async def _items(self, message: ChatMessage, path: str) -> list[items.Item]:
        if message.role in ("assistant", "tool", "function"):
            _require_text(message, path)
        if message.role in ("tool", "function"):
            output = "".join(part.text or "" for part in message.parts)
            return [items.FunctionCallOutput(call_id=message.tool_call_id or "", output=output)]
        if message.role == "assistant":
            return self._reply(message, path)
        parts = enumerate(message.parts)
        content = [await self._part(part, f"{path}.content[{at}]") for at, part in parts]
        if label := _label(message):
            _begin_with(label, content)
        return [items.Message(role="user" if message.role == "user" else "system", content=content)]

    def _reply(self, message: ChatMessage, path: str) -> list[items.Item]:
        text = "".join(part.text or part.refusal or "" for part in message.parts)
        text = text or message.refusal or ""
        if message.function_call:
            param = f"{path}.function_call"
            raise RequestError(ErrorCode.INVALID_VALUE, f"{param}: Give it in tool_calls.", param)
        if message.audio and not text:
            if (spoken := self._transcripts.get(message.audio.id)) is None:
                param = f"{path}.audio.id"
                cause = "That reply is no longer kept; send its transcript as the content."
                raise RequestError(ErrorCode.INVALID_VALUE, f"{param}: {cause}", param)
            text = spoken
        if text and self._names_replies:
            text = _label(message) + text
        calls = (
            items.FunctionCall(name=c.function.name, arguments=c.function.arguments, call_id=c.id)
            for c in message.tool_calls or ()
        )
        return [items.Message(role="assistant", content=[items.OutputText(text)]), *calls]

    async def _part(self, part: Part, path: str) -> items.Part:
        param = f"{path}.{part.type}"
        match part.type:
            case "text":
                return items.InputText(part.text or "")
            case "image_url":
                return items.InputImage(_required(part.picture, param))
            case "video_url":
                self._videos.add(path)
                return InputVideo(_required(url_of(part.video_url), param))
            case "audio_url":
                return await self._heard(url_of(part.audio_url), param)
            case "input_audio":
                return await self._heard(part.input_audio.data if part.input_audio else None, param)
        message = f"{path}.type: Expected text, image_url, video_url, audio_url or input_audio."
        raise RequestError(ErrorCode.UNSUPPORTED_CONTENT, message, f"{path}.type")

    async def _heard(self, file: str | None, param: str) -> items.Part:
        heard = passages(self._jobs, inline_bytes(_required(file, param), param), param)
        return items.InputText(" ".join([each.text async for each in heard]).strip())


def _label(message: ChatMessage) -> str:
    """Few chat templates show a speaker's name, so it goes before the words."""
    return f"{message.name}: " if message.name and message.name.lower() != message.role else ""


def _begin_with(label: str, content: list[items.Part]) -> None:
    """No part moves, since errors name parts by their places."""
    for at, part in enumerate(content):
        if isinstance(part, items.InputText):
            content[at] = items.InputText(label + part.text)
            return
    content.append(items.InputText(f"(From {label.removesuffix(': ')})"))


def _require_text(message: ChatMessage, path: str) -> None:
    for at, part in enumerate(message.parts):
        if (
            part.image_url
            or part.video_url
            or part.audio_url
            or part.input_audio
            or part.type == "file"
        ):
            param = f"{path}.content[{at}].type"
            cause = f"{param}: Only a user's message may have media."
            raise RequestError(ErrorCode.UNSUPPORTED_CONTENT, cause, param)


def _required(value: str | None, param: str) -> str:
    if value is None:
        raise RequestError(ErrorCode.MISSING_PARAMETER, f"{param}: This field is required.", param)
    return value
