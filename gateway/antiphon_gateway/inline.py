"""Media as clients put it in events and bodies."""

import string

import msgspec

from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError

_NO_SPACES = str.maketrans("", "", string.whitespace)


def checked(data: bytes, param: str) -> bytes:
    if len(data) > limits.MEDIA_BYTES:
        message = f"{param}: It has {len(data)} bytes, and the limit is {limits.MEDIA_BYTES}."
        raise RequestError(ErrorCode.TOO_LARGE, message, param)
    return data


def bare_base64(text: str) -> str:
    """Without the head of a data URL, or the line breaks that the `base64` command makes."""
    if text.isascii():  # any other is no base64, and would take a slow path
        text = text.translate(_NO_SPACES)  # a split would make an object of every word
    # The last comma, since a browser's recording is of the type `video/webm;codecs=vp8,opus`.
    return text.rpartition(",")[2] if text.startswith("data:") else text


def inline_bytes(text: str | bytes, param: str) -> bytes:
    """Base64, bare or in a data URL. No address from a client is ever opened."""
    if isinstance(text, bytes):  # from a binary frame
        return checked(text, param)
    try:
        return checked(msgspec.convert(bare_base64(text), bytes), param)
    except msgspec.ValidationError:
        cause = "URLs are not fetched; send a data URL" if "://" in text[:12] else "Invalid base64"
        raise RequestError(ErrorCode.INVALID_VALUE, f"{param}: {cause}.", param) from None
