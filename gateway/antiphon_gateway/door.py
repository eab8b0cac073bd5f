"""The one place that admits or refuses a request: its key, its origin and its host."""

import hmac
import ipaddress
from collections.abc import Collection, Sequence

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from antiphon_gateway.secret_store import SecretStore
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode

MAGE_ROUTE = "/v1/mage-vl/duplex"
_SESSION_ROUTES = ("/v1/realtime", "/v1/duplex", "/v1/realtime/calls")  # all that a secret opens
_KEY_SUBPROTOCOL = "openai-insecure-api-key."  # browsers cannot set headers on a WebSocket


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def retry_hint(status: int) -> dict[str, str]:
    return {"Retry-After": str(limits.RETRY_SECONDS)} if status == 503 else {}


def http_refusal(status: int, code: ErrorCode, message: str, param: str | None = None) -> Response:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    error = {"type": kind, "code": code, "message": message, "param": param}
    return JSONResponse({"error": error}, status, retry_hint(status))


class Door:
    def __init__(
        self,
        app: ASGIApp,
        *,
        api_key: str | None,
        secrets: SecretStore,
        origins: Sequence[str],
        local_only: bool,
        open_paths: Collection[str],
    ) -> None:
        self._app, self._api_key, self._local_only = app, api_key, local_only
        self._secrets, self._origins, self._open_paths = secrets, set(origins), open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        guarded = scope["type"] != "lifespan" and scope["path"] not in self._open_paths
        refused = self._check(HTTPConnection(scope)) if guarded else None
        if refused and scope["path"] == MAGE_ROUTE and scope["type"] == "websocket":
            await WebSocketClose(4401)(scope, receive, send)  # as its clients expect
        else:
            await (refused or self._app)(scope, receive, send)

    def _check(self, request: HTTPConnection) -> Response | None:
        # Any web page can open a socket to localhost, or point a name of its own at it.
        if self._local_only and not is_loopback(request.url.hostname or ""):
            message = "Without --api-key or --no-auth, the server answers only as localhost."
            return http_refusal(403, ErrorCode.FORBIDDEN_ORIGIN, message)
        origin = request.headers.get("origin", "").lower()
        own = origin.partition("://")[2] == request.headers.get("host", "").lower()
        if origin and not own and not self._origins & {origin, "*"}:
            message = (
                f"Pages from this origin are refused; admit it with --allow-origin {origin[:200]}"
            )
            refusal = http_refusal(403, ErrorCode.FORBIDDEN_ORIGIN, message)
            refusal.headers["Access-Control-Allow-Origin"] = "*"  # so that the page can read it
            return refusal
        for key in _keys(request) if request.url.path in _SESSION_ROUTES else ():
            if self._secrets.knows(key):
                request.scope["secret"] = key
                return None
        if self._api_key and not any(
            hmac.compare_digest(key.encode(), self._api_key.encode()) for key in _keys(request)
        ):
            message = "The API key is missing or wrong, or the client secret has expired."
            return http_refusal(401, ErrorCode.INVALID_API_KEY, message)
        return None


def _keys(request: HTTPConnection) -> list[str]:
    offered = request.scope.get("subprotocols", [])
    return [
        request.headers.get("authorization", "").partition(" ")[2],
        request.headers.get("api-key", ""),
        *(name.removeprefix(_KEY_SUBPROTOCOL) for name in offered),
    ]
