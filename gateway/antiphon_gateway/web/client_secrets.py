"""Issues and reads short-lived secrets, which open realtime sessions in the place of an API key.

A secret is its own expiry and settings, sealed with a key that comes from its API key, so every
gateway with that key reads it. Settings too long for a header stay on the gateway that issued it.
"""

import base64
import contextlib
import hashlib
import secrets
import time
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError

_PREFIX = "ek_"
_NONCE_BYTES = 12
_VERSION = b"1"  # sealed in, so that a secret of another layout is not misread


class _Entry(NamedTuple):
    expires: int
    settings: bytes
    owner: int


class SecretStore:
    """The store seals secrets, or keeps them by digest so that a lookup's time tells nothing."""

    def __init__(self, api_keys: Sequence[str] = (), gateway_name: str | None = None) -> None:
        stretched = [_stretched(key) for key in api_keys or [""]]
        self._seals, self._name = [AESGCM(each[:32]) for each in stretched], gateway_name
        # Each key's salt is the same on every gateway, and tells nothing of the seal.
        self.cache_salts = [each[32:48].hex() for each in stretched]
        self._held: dict[bytes, _Entry] = {}
        self._opened: dict[str, tuple[bytes, int]] = {}  # by the id of a session that still lives

    def issue(self, owner: int, settings: dict[str, Any], seconds: int) -> tuple[str, int]:
        """Returns a secret and its expiry. Sessions that it opens start with these settings."""
        expires, data = int(time.time()) + seconds, zlib.compress(msgspec.json.encode(settings))
        nonce, contents = secrets.token_bytes(_NONCE_BYTES), msgspec.msgpack.encode((expires, data))
        sealed = nonce + self._seals[owner].encrypt(nonce, contents, _VERSION)
        # A subprotocol's name cannot hold "=".
        secret = _PREFIX + base64.urlsafe_b64encode(sealed).decode().rstrip("=")
        if len(secret) > limits.SEALED_SECRET_CHARS:
            secret = self._keep(_Entry(expires, data, owner))
        return secret, expires

    def settings(self, secret: str) -> dict[str, Any] | None:
        if (entry := self._live(secret)) is None:
            return None
        return msgspec.json.decode(zlib.decompress(entry.settings), type=dict[str, Any])

    def owner(self, secret: str) -> int | None:
        """Returns the key that issued a secret. An expired one may still resume its session."""
        if not secret.startswith(_PREFIX):
            return None
        if entry := self._live(secret):
            return entry.owner
        return dict(self._opened.values()).get(digest(secret))

    def hold(self, secret: str, owner: int, session_id: str) -> None:
        self._opened[session_id] = digest(secret), owner

    def release(self, session_id: str) -> None:
        self._opened.pop(session_id, None)

    def _live(self, secret: str) -> _Entry | None:
        entry = self._held.get(digest(secret)) or self._unseal(secret)
        return entry if entry and entry.expires > time.time() else None

    def _unseal(self, secret: str) -> _Entry | None:
        for owner, seal in enumerate(self._seals):
            with contextlib.suppress(ValueError, InvalidTag):
                sealed = base64.urlsafe_b64decode(secret.removeprefix(_PREFIX) + "==")
                contents = seal.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], _VERSION)
                return _Entry(*msgspec.msgpack.decode(contents, type=tuple[int, bytes]), owner)
        return None

    def _keep(self, entry: _Entry) -> str:
        now = time.time()
        self._held = {key: each for key, each in self._held.items() if each.expires > now}
        owned = (each for each in (*self._held.values(), entry) if each.owner == entry.owner)
        if sum(len(each.settings) for each in owned) > limits.SECRETS_BYTES:
            message = "Too many client secrets with long settings are live; shorten their lives."
            raise RequestError(ErrorCode.RATE_LIMITED, message)
        secret = ".".join(filter(None, [_PREFIX + secrets.token_hex(16), self._name]))
        self._held[digest(secret)] = entry
        return secret


def digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def _stretched(api_key: str) -> bytes:
    # Browsers hold secrets, and remote servers salts. Neither may guess at the key quickly.
    return hashlib.scrypt(api_key.encode(), salt=b"antiphon secrets", n=2**14, r=8, p=1)
