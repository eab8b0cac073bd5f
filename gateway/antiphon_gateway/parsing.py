"""Reads what a client sent as a struct, or says which field is at fault."""

from typing import Any, TypeVar

import msgspec

from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError, explain

Json = dict[str, Any]
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)  # what bad JSON raises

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
    except UNREADABLE as error:
        message = f"The body is not valid JSON ({error})."
        raise RequestError(ErrorCode.INVALID_JSON, message) from None


def check_values(message: str | bytes) -> None:
    """Only media makes a message large. Megabytes of small values would take far more, parsed."""
    commas = message.count(",") if isinstance(message, str) else message.count(b",")
    if commas > limits.EVENT_VALUES:
        cause = f"The event has more than {limits.EVENT_VALUES} values."
        raise RequestError(ErrorCode.TOO_LARGE, cause)
