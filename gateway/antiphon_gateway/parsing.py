"""Reads what a client sent, as a struct or as base64 media, or says which field is at fault."""

import string
from typing import Any, TypeVar

import msgspec

from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError, explain

Json = dict[str, Any]
UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)  # what bad JSON raises

_Body = TypeVar("_Body")
_NO_SPACES = str.maketrans("", "", string.whitespace)


class TooManyValues(RequestError):
    """The message was refused before it was parsed."""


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
    """Refuses very many values: only media needs a large message, and values swell when parsed."""
    commas = message.count(",") if isinstance(message, str) else message.count(b",")
    if commas > limits.EVENT_VALUES:
        cause = f"The event has more than {limits.EVENT_VALUES} values."
        raise TooManyValues(ErrorCode.TOO_LARGE, cause)


def checked(data: bytes, param: str, most: int | None = None) -> bytes:
    if len(data) > (most := most or limits.MEDIA_BYTES):
        message = f"{param}: It has {len(data)} bytes, and the limit is {most}."
        raise RequestError(ErrorCode.TOO_LARGE, message, param)
    return data


def bare_base64(text: str) -> str:
    """Strips the head of a data URL, and the line breaks that the `base64` command makes."""
    if text.isascii():  # any other is no base64, and would take a slow path
        text = text.translate(_NO_SPACES)  # a split would make an object of every word
    # The last comma, since a browser's recording is of the type `video/webm;codecs=vp8,opus`.
    return text.rpartition(",")[2] if text.startswith("data:") else text


def inline_bytes(text: str | bytes, param: str) -> bytes:
    """Decodes base64, bare or in a data URL. No address from a client is ever opened."""
    if isinstance(text, bytes):  # from a binary frame
        return checked(text, param)
    try:
        return checked(msgspec.convert(bare_base64(text), bytes), param)
    except msgspec.ValidationError:
        cause = "URLs are not fetched; send a data URL" if "://" in text[:12] else "Invalid base64"
        raise RequestError(ErrorCode.INVALID_VALUE, f"{param}: {cause}.", param) from None
