"""Short-lived secrets, which open realtime sessions in the place of the API key.

A secret is its own expiry and settings, sealed with a key that comes from the API key, so every
gateway with that key reads it. Settings too long for a header stay on the gateway that issued it.
"""

import base64
import hashlib
import secrets
import time
import zlib
from typing import Any

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError

_PREFIX = "ek_"
_NONCE_BYTES = 12
_Entry = tuple[int, bytes]  # when it expires, and its settings


class SecretStore:
    """Those held here are looked up by digest, so that the time taken tells nothing of any."""

    def __init__(self, api_key: str | None = None, gateway_name: str | None = None) -> None:
        # Browsers hold secrets, and must not be able to try guesses at the API key quickly.
        key = hashlib.scrypt((api_key or "").encode(), salt=b"antiphon secrets", n=2**14, r=8, p=1)
        self._seal, self._name = AESGCM(key[:32]), gateway_name
        self._held: dict[bytes, _Entry] = {}
        self._opened: dict[str, bytes] = {}  # by the id of a session that still lives

    def issue(self, settings: dict[str, Any], seconds: int) -> tuple[str, int]:
        """A secret, and when it expires. Sessions that it opens start with these settings."""
        entry = int(time.time()) + seconds, zlib.compress(msgspec.json.encode(settings))
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = nonce + self._seal.encrypt(nonce, msgspec.msgpack.encode(entry), None)
        # A subprotocol's name cannot hold "=".
        secret = _PREFIX + base64.urlsafe_b64encode(sealed).decode().rstrip("=")
        return (secret if len(secret) <= limits.SEALED_SECRET_CHARS else self._keep(entry)), entry[
            0
        ]

    def settings(self, secret: str) -> dict[str, Any] | None:
        expires, data = self._held.get(_digest(secret)) or self._unseal(secret)
        if expires <= time.time():
            return None
        return msgspec.json.decode(zlib.decompress(data), type=dict[str, Any])

    def knows(self, secret: str) -> bool:
        """Once it has expired, a secret is still good for resuming, while its session lives."""
        if not secret.startswith(_PREFIX):
            return False
        return self.settings(secret) is not None or _digest(secret) in self._opened.values()

    def hold(self, secret: str, session_id: str) -> None:
        self._opened[session_id] = _digest(secret)

    def release(self, session_id: str) -> None:
        self._opened.pop(session_id, None)

    def _unseal(self, secret: str) -> _Entry:
        try:
            sealed = base64.urlsafe_b64decode(secret.removeprefix(_PREFIX) + "==")
            entry = self._seal.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except (ValueError, InvalidTag):
            return 0, b""
        return msgspec.msgpack.decode(entry, type=tuple[int, bytes])

    def _keep(self, entry: _Entry) -> str:
        now = time.time()
        self._held = {key: each for key, each in self._held.items() if each[0] > now}
        if sum(len(data) for _, data in (*self._held.values(), entry)) > limits.SECRETS_BYTES:
            message = "Too many client secrets with long settings are live; shorten their lives."
            raise RequestError(ErrorCode.RATE_LIMITED, message)
        secret = ".".join(filter(None, [_PREFIX + secrets.token_hex(16), self._name]))
        self._held[_digest(secret)] = entry
        return secret


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
