"""Checks API keys and client secrets, and each request's host and origin. Nothing else does."""

import contextlib
import dataclasses
import ipaddress
from collections.abc import Collection
from secrets import token_hex
from typing import NamedTuple, cast
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from antiphon_gateway.conversation.state.policy import Policy
from antiphon_gateway.options import ServerOptions
from antiphon_gateway.web.client_secrets import SecretStore, digest
from antiphon_gateway.web.errors import http_refusal
from antiphon_protocol.errors import ErrorCode

MAGE_ROUTE = "/v1/mage-vl/duplex"
CALLS_ROUTE = "/v1/realtime/calls"
_KEY_SUBPROTOCOL = "openai-insecure-api-key."  # browsers cannot set headers on a WebSocket


class Credentials(NamedTuple):
    owner: int  # which of the API keys it came with, or its secret came from
    secret: str | None = None
    cache_salt: str = ""  # sessions share cached prompts only if they have the same
    key_salt: str = ""  # that of the key, which a secret shares only for its own prompt
    key_name: str = ""
    resumes: str | None = None  # the session of a secret that is only for resuming

    def policy(self, servers: Policy) -> Policy:
        return dataclasses.replace(servers, cache_salt=self.cache_salt, key_name=self.key_name)

    def for_stranger(self) -> "Credentials":
        """Anyone may hold a secret or be a WebRTC peer, so such a session shares no cache."""
        return self._replace(cache_salt=token_hex(16))

    def may_resume(self, session_id: str, opener: "Credentials") -> bool:
        """A key may resume the sessions of its secrets, but a secret only its own."""
        is_opener = digest(self.secret or "") == digest(opener.secret or "")
        is_own = self.secret is None or is_opener or self.resumes == session_id
        return self.owner == opener.owner and is_own


def credentials_of(request: HTTPConnection) -> Credentials:
    return cast(Credentials, request.scope["credentials"])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def allowed_origins(options: ServerOptions) -> list[str]:
    return [origin.rstrip("/").lower() for origin in options.allow_origin]


class AuthMiddleware:
    """This middleware refuses a request, or gives it its `Credentials`. Open paths skip it."""

    def __init__(
        self,
        app: ASGIApp,
        options: ServerOptions,
        secrets: SecretStore,
        open_paths: Collection[str],
    ) -> None:
        self._app, self._secrets, self._open_paths = app, secrets, open_paths
        # By digest, so that the time that a lookup takes tells nothing of any key.
        self._owners = {digest(key): owner for owner, key in enumerate(options.keys)}
        self._origins = set(allowed_origins(options))
        # A public server cannot know its own names, unless it is told them.
        is_public = options.no_auth or not (options.lan or is_loopback(options.host))
        self._hosts = set(map(_host_name, options.allow_host or ["*"] * is_public))
        if options.lan:  # its link and its certificate are for this name
            self._hosts.add(options.host.lower())
        self._takes_addresses = bool(options.keys or options.no_auth)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] != "lifespan" and scope["path"] not in self._open_paths:
            request = HTTPConnection(scope)
            refused = self._check_host(request) or self._check_origin(request)
            if refused := refused or self._authenticate(request):
                is_mage = scope["path"] == MAGE_ROUTE and scope["type"] == "websocket"
                answer = WebSocketClose(4401) if is_mage else refused  # as its clients expect
        await answer(scope, receive, send)

    def _check_host(self, request: HTTPConnection) -> Response | None:
        """Any web page can point a name of its own at localhost."""
        name = _host_name(request.headers.get("host", ""))
        if is_loopback(name) or self._hosts & {name, "*"}:
            return None
        with contextlib.suppress(ValueError):
            if self._takes_addresses and ipaddress.ip_address(name):
                return None
        message = f"The server does not answer to this name; add --allow-host {name[:200]}"
        return http_refusal(403, ErrorCode.FORBIDDEN_ORIGIN, message)

    def _check_origin(self, request: HTTPConnection) -> Response | None:
        origin = request.headers.get("origin", "").lower()
        is_own = origin.partition("://")[2] == request.headers.get("host", "").lower()
        if not origin or is_own or self._origins & {origin, "*"}:
            return None
        message = f"Pages from this origin are refused; admit it with --allow-origin {origin[:200]}"
        if origin == "null":  # any site can make a frame with this origin, so it is not suggested
            message = "A page that is opened as a file is refused; serve its folder over HTTP."
        refusal = http_refusal(403, ErrorCode.FORBIDDEN_ORIGIN, message)
        refusal.headers["Access-Control-Allow-Origin"] = "*"  # so that the page can read it
        return refusal

    def _authenticate(self, request: HTTPConnection) -> Response | None:
        if credentials := self._check_api_key(request):
            request.scope["credentials"] = credentials
            return None
        message = "The API key is missing or wrong, or the client secret has expired."
        return http_refusal(401, ErrorCode.INVALID_API_KEY, message)

    def _check_api_key(self, request: HTTPConnection) -> Credentials | None:
        keys = _keys(request)
        for key in keys if _takes_secrets(request) else ():
            owner, resumes = self._secrets.resumed_by(key) or (self._secrets.owner(key), None)
            if owner is not None:
                return self._of_key(owner).for_stranger()._replace(secret=key, resumes=resumes)
        for key in keys:
            if (owner := self._owners.get(digest(key))) is not None:
                return self._of_key(owner)
        return None if self._owners else self._of_key(0)

    def _of_key(self, owner: int) -> Credentials:
        salt = self._secrets.cache_salts[owner]
        return Credentials(owner, None, salt, salt, self._secrets.key_names[owner])


def _takes_secrets(request: HTTPConnection) -> bool:
    """A secret opens a call, and can neither list calls nor join one."""
    if request.scope["path"] == CALLS_ROUTE:
        return request.scope.get("method") == "POST"
    is_socket_route = request.scope["path"] in ("/v1/realtime", "/v1/duplex")
    return is_socket_route and "call_id" not in request.query_params


def _host_name(host: str) -> str:
    try:
        return urlsplit(host if "://" in host else f"//{host}").hostname or ""
    except ValueError:
        return ""


def _keys(request: HTTPConnection) -> list[str]:
    offered = request.scope.get("subprotocols", [])[:8]  # each is a guess
    return [
        request.headers.get("authorization", "").partition(" ")[2],
        request.headers.get("api-key", ""),
        *(name.removeprefix(_KEY_SUBPROTOCOL) for name in offered),
    ]
