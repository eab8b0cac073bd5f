"""Shapes a reply as a chat completion: whole, or as server-sent events."""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from starlette.responses import Response

from antiphon_gateway.api.chat.audio import ChatAudio
from antiphon_gateway.api.chat.bodies import ChatBody
from antiphon_gateway.parsing import Json
from antiphon_gateway.web.endpoint import json_response
from antiphon_gateway.web.sse import begun, event_stream
from antiphon_protocol.items import FunctionCall
from antiphon_protocol.items import Response as Reply


@dataclass
class Ending:
    """An ending is the last piece of a reply."""

    finish_reason: str = "stop"
    prompt_tokens: int = 0
    completion_tokens: int = 0
    extra: Json = field(default_factory=dict)

    def count(self, reply: Reply) -> None:
        if reply.usage:
            self.prompt_tokens += reply.usage.input_tokens
            self.completion_tokens += reply.usage.output_tokens

    @property
    def usage(self) -> Json:
        counts = {"prompt_tokens": self.prompt_tokens, "completion_tokens": self.completion_tokens}
        return counts | {"total_tokens": sum(counts.values())}


@dataclass
class Drawn:
    url: str

    @property
    def part(self) -> Json:
        return {"type": "image_url", "image_url": {"url": self.url}}


_Piece = str | bytes | FunctionCall | Drawn | Ending  # bytes are PCM
Pieces = AsyncIterator[_Piece]


async def completion(
    name: str, model: str, body: ChatBody, pieces: Pieces, chat_audio: ChatAudio | None = None
) -> Response:
    head = {"id": name, "created": int(time.time()), "model": model}
    if not body.stream:
        return json_response(head | await _whole([piece async for piece in pieces], chat_audio))
    counts = bool(body.stream_options and body.stream_options.include_usage)
    chunks = _chunks(head, await begun(pieces), chat_audio, counts=counts)
    return await event_stream(chunks, ends_with_done=True)


async def _whole(pieces: list[_Piece], chat_audio: ChatAudio | None) -> Json:
    ending = pieces[-1]
    assert isinstance(ending, Ending)
    text = "".join(piece for piece in pieces if isinstance(piece, str))
    pictures = [piece.part for piece in pieces if isinstance(piece, Drawn)]
    message: Json = {"role": "assistant", "content": pictures or text}
    choice = {"index": 0, "message": message, "finish_reason": ending.finish_reason}
    if calls := [_call(piece) for piece in pieces if isinstance(piece, FunctionCall)]:
        message |= {"content": text or None, "tool_calls": calls}
    if chat_audio and (text or not calls):
        pcm = b"".join(piece for piece in pieces if isinstance(piece, bytes))
        message["audio"] = await chat_audio.whole(text, pcm)
        choice["audio_metadata"] = chat_audio.metadata(pcm)
    return {"object": "chat.completion", "choices": [choice], "usage": ending.usage} | ending.extra


async def _chunks(
    head: Json, pieces: Pieces, chat_audio: ChatAudio | None, *, counts: bool
) -> AsyncIterator[Json]:
    def chunk(delta: Json, modality: str = "text", **more: object) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": None, **more}
        return head | {"object": "chat.completion.chunk", "modality": modality, "choices": [choice]}

    calls, pictures, has_begun = 0, 0, False
    async for piece in pieces:
        if not has_begun:  # the `openai` SDK cannot add a list of pictures to a string
            has_begun = True
            yield chunk({"role": "assistant", "content": None if isinstance(piece, Drawn) else ""})
        match piece:
            case str():
                yield chunk(chat_audio.words(piece) if chat_audio else {"content": piece})
            case bytes() if chat_audio:
                metadata = chat_audio.metadata(piece)
                yield chunk(await chat_audio.sound(piece), "audio", audio_metadata=metadata)
            case FunctionCall():
                yield chunk({"tool_calls": [{"index": calls, **_call(piece)}]})
                calls += 1
            case Drawn():
                yield chunk({"content": [{"index": pictures, **piece.part}]}, "image")
                pictures += 1
            case Ending():
                for delta in await chat_audio.end() if chat_audio else ():
                    yield chunk(delta, "audio")
                yield chunk({}, finish_reason=piece.finish_reason) | piece.extra
                if counts:
                    yield chunk({}) | {"choices": [], "usage": piece.usage}


def _call(call: FunctionCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.call_id, "type": "function", "function": function}
