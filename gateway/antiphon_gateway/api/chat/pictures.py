"""Answers a chat request with pictures, as vLLM-Omni's diffusion servers do."""

from collections.abc import AsyncIterator

from msgspec import Struct

from antiphon_gateway.api.chat.bodies import ChatBody
from antiphon_gateway.api.chat.completions import Drawn, Ending, Pieces
from antiphon_gateway.parsing import Json, converted, inline_bytes
from antiphon_gateway.runtime.drawing import Count, Drawing, DrawingFields, data_url
from antiphon_protocol import limits, link
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.sampling import filled, require_words


class _Fields(DrawingFields, kw_only=True):
    n: Count = 1
    num_outputs_per_prompt: Count | None = None


class _Fallbacks(Struct):
    extra_body: Json | None = None
    extra_args: Json | None = None
    extra_params: Json | None = None


def wants_pictures(body: ChatBody, engine: link.EngineInfo) -> bool:
    if body.modalities is not None and ("image" in body.modalities or "audio" in body.modalities):
        return "image" in body.modalities
    named = engine.diffusion is not None and body.model == engine.diffusion.model
    return named or (engine.only_draws and body.modalities is None)


def drawing_of(body: ChatBody, fields: Json) -> Drawing:
    literal = converted(fields, _Fallbacks).extra_body or {}
    for name in filled(fields).keys() & filled(literal).keys() & set(_Fields.__struct_fields__):
        raise RequestError(ErrorCode.INVALID_VALUE, f"{name}: It is in extra_body too.", name)
    more = converted(fields := filled(fields, literal), _Fallbacks)
    given = converted(filled(fields, more.extra_args, more.extra_params), _Fields)
    drawing, texts = Drawing("", given, given.num_outputs_per_prompt or given.n), []
    for at, message in enumerate(body.messages):
        for index, part in enumerate(message.parts if message.role == "user" else ()):
            path = f"messages[{at}].content[{index}]"
            if part.picture is not None:
                param = f"{path}.image_url"
                drawing.pictures.append((param, inline_bytes(part.picture, param)))
            elif part.type == "text":
                texts.append(part.text or "")
            else:
                cause = f"{path}.type: A diffusion model takes text or image_url."
                raise RequestError(ErrorCode.UNSUPPORTED_CONTENT, cause, f"{path}.type")
    drawing.prompt = " ".join(texts)
    require_words(drawing.prompt, "messages")
    if len(drawing.prompt) > limits.PROMPT_CHARS:
        cause = f"messages: The limit of a prompt is {limits.PROMPT_CHARS} characters."
        raise RequestError(ErrorCode.TOO_LARGE, cause, "messages")
    return drawing


async def pieces_of(files: AsyncIterator[tuple[bytes, str]]) -> Pieces:
    async for data, _ in files:
        yield Drawn(data_url(data))
    yield Ending()
