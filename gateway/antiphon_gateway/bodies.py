"""Reads what a client sent as a struct, or says which field is at fault."""

from typing import Any, TypeVar

import msgspec

from antiphon_gateway.dialects.ga import check_values
from antiphon_protocol.errors import ErrorCode, RequestError, explain

_Body = TypeVar("_Body")


def converted(fields: Any, kind: type[_Body], root: str = "", *, strict: bool = True) -> _Body:
    try:
        return msgspec.convert(fields, kind, strict=strict)
    except msgspec.ValidationError as error:
        raise explain(error, root) from None


def decoded(body: bytes, kind: type[_Body]) -> _Body:
    check_values(body)
    try:
        return msgspec.json.decode(body or b"{}", type=kind)
    except msgspec.ValidationError as error:
        raise explain(error) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise RequestError(
            ErrorCode.INVALID_JSON, f"The body is not valid JSON ({error})."
        ) from None
