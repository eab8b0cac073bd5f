"""Finds a server's socket from its URL, and reads why a socket was refused."""

from urllib.parse import urlsplit

import msgspec
import websockets

DEFAULT_URL = "ws://127.0.0.1:8000"


def realtime_url(url: str, query: str = "") -> str:
    parts = urlsplit(url if "://" in url else f"ws://{url}")
    path = parts.path.rstrip("/")
    if not path.endswith("/realtime"):
        path = f"{path.removesuffix('/v1')}/v1/realtime"
    query = "&".join(filter(None, [parts.query, query]))
    return parts._replace(
        scheme=parts.scheme.replace("http", "ws"), path=path, query=query
    ).geturl()


def refusal_reason(error: websockets.InvalidStatus) -> str:
    try:
        return str(msgspec.json.decode(error.response.body)["error"]["message"])
    except (msgspec.DecodeError, KeyError, TypeError):
        return f"HTTP {error.response.status_code}."
