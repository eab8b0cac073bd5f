"""Reads a multipart form: its fields as a struct, and its files as bytes."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TypeVar

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from antiphon_gateway.parsing import checked, converted
from antiphon_gateway.web.endpoint import BufferedRequest
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError

_Fields = TypeVar("_Fields")


@dataclass
class Form:
    """A form holds its texts and its files by name, less any `[]`."""

    texts: dict[str, list[str]]
    files: dict[str, list[bytes]]

    def fields(self, kind: type[_Fields], **parsed: object) -> _Fields:
        last = {name: values[-1] for name, values in self.texts.items()}
        return converted(last | parsed, kind, strict=False)


async def read_form(request: BufferedRequest) -> Form:
    if "form" not in request.headers.get("content-type", "").lower():
        raise RequestError(ErrorCode.INVALID_VALUE, "The body must be multipart/form-data.")
    form = Form(defaultdict(list), defaultdict(list))
    most = {"max_files": limits.FORM_PARTS, "max_fields": limits.FORM_PARTS}
    try:
        async with request.form(**most, max_part_size=limits.SOCKET_MESSAGE_BYTES) as parts:
            for key, value in parts.multi_items():
                name = key.removesuffix("[]")
                if isinstance(value, UploadFile):
                    data = checked(await value.read(), name[:100], limits.UPLOAD_BYTES)
                    form.files[name].append(data)
                elif value:
                    form.texts[name].append(value)
    except (HTTPException, ValueError) as error:
        cause = error.detail if isinstance(error, HTTPException) else error
        raise RequestError(ErrorCode.INVALID_VALUE, f"The form cannot be read: {cause}") from None
    return Form(dict(form.texts), dict(form.files))
