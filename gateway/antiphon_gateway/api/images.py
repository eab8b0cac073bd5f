"""Serves `/v1/images/generations` and `/v1/images/edits`."""

import io
import time
import zipfile
from collections.abc import AsyncIterator
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from starlette.responses import Response

from antiphon_gateway.api.limiter import RequestLimiter
from antiphon_gateway.conversation.state.engine_requests import require_diffusion
from antiphon_gateway.engines.pool import DRAWER
from antiphon_gateway.parsing import Json, converted, decoded, inline_bytes
from antiphon_gateway.runtime.drawing import Count, Drawing, DrawingFields, data_url
from antiphon_gateway.web.endpoint import BufferedRequest, json_response
from antiphon_gateway.web.forms import Form, read_form
from antiphon_gateway.web.sse import event_stream
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.sampling import Encoding, Prompt, filled

# No tokens are counted, but the events must have the field.
_USAGE = dict.fromkeys(("input_tokens", "output_tokens", "total_tokens"), 0) | {
    "input_tokens_details": {"image_tokens": 0, "text_tokens": 0}
}


class _Body(DrawingFields, kw_only=True):
    prompt: Prompt
    n: Count = 1
    response_format: Literal["b64_json", "url", "file"] = "b64_json"
    output_format: Literal["png", "jpeg", "jpg", "webp"] = "png"
    output_compression: Annotated[int, Meta(ge=0, le=100)] = 100
    background: Literal["auto", "opaque"] = "auto"
    stream: bool = False

    def drawing(self) -> Drawing:
        format = "jpeg" if self.output_format == "jpg" else self.output_format
        return Drawing(self.prompt, self, self.n, Encoding(format, self.output_compression))


class _Fallback(Struct):
    extra_params: Json | None = None


async def generate(limiter: RequestLimiter, request: BufferedRequest) -> Response:
    require_diffusion(limiter.engine(DRAWER))
    fields = decoded(request.data, Json)
    body = converted(filled(fields, converted(fields, _Fallback).extra_params), _Body)
    return await _answer(limiter, request, body, body.drawing(), "image_generation")


async def edit(limiter: RequestLimiter, request: BufferedRequest) -> Response:
    require_diffusion(limiter.engine(DRAWER))
    form = await read_form(request)
    if "markup" in form.files:
        raise RequestError(ErrorCode.INVALID_VALUE, "markup: Give a mask instead.", "markup")
    try:
        lora = msgspec.json.decode(form.texts.get("lora", ["null"])[-1])
    except (msgspec.DecodeError, RecursionError):
        raise RequestError(ErrorCode.INVALID_JSON, "lora: It is not valid JSON.", "lora") from None
    body = form.fields(_Body, lora=lora)
    drawing = body.drawing()
    drawing.pictures = _pictures(form, "image", "url", "reference_image")
    drawing.mask = next(iter(_pictures(form, "mask", "mask_image")), None)
    if not drawing.pictures:
        raise RequestError(ErrorCode.MISSING_PARAMETER, "image: Upload a picture.", "image")
    return await _answer(limiter, request, body, drawing, "image_edit")


def _pictures(form: Form, *names: str) -> list[tuple[str, bytes]]:
    uploaded = [(name, data) for name in names for data in form.files.get(name, ())]
    inline = ((name, url) for name in names for url in form.texts.get(name, ()))
    return [*uploaded, *((name, inline_bytes(url, name)) for name, url in inline)]


async def _answer(
    limiter: RequestLimiter, request: BufferedRequest, body: _Body, drawing: Drawing, name: str
) -> Response:
    drawing.check(limiter.engine(DRAWER))
    await limiter.admit(request)
    files, format = drawing.run(limiter.jobs(request, DRAWER)), drawing.encoding.format
    if body.stream:
        return await event_stream(_events(files, name, format), ends_with_done=True)
    drawn = [file async for file in files]
    if body.response_format == "file":
        return _attachment([data for data, _ in drawn], format)
    as_url = body.response_format == "url"
    images = [
        {
            "b64_json": None if as_url else data,
            "url": data_url(data, format) if as_url else None,
            "revised_prompt": None,
        }
        for data, _ in drawn
    ]
    told = {"output_format": format, "size": drawn[0][1]}
    return json_response({"created": int(time.time()), "data": images, **told})


async def _events(
    files: AsyncIterator[tuple[bytes, str]], name: str, format: str
) -> AsyncIterator[Json]:
    async for data, size in files:
        yield {
            "type": f"{name}.completed",
            "created_at": int(time.time()),
            "b64_json": data,
            "size": size,
            "output_format": format,
            "background": "opaque",
            "quality": "auto",
            "usage": _USAGE,
        }


def _attachment(files: list[bytes], format: str) -> Response:
    data, name, kind = files[0], f"image.{format}", f"image/{format}"
    if len(files) > 1:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            for index, file in enumerate(files):
                archive.writestr(f"image_{index}.{format}", file)
        data, name, kind = buffer.getvalue(), "images.zip", "application/zip"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(data, headers=headers, media_type=kind)
