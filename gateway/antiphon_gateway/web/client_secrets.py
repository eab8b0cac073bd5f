"""Issues and reads short-lived secrets, which open realtime sessions in the place of an API key.

A secret is its own expiry and settings, sealed with a key that comes from its API key, so every
gateway with that key reads it. Settings too long for a header stay on the gateway that issued it.
"""

import base64
import hashlib
import secrets
import time
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError

_PREFIX = "ek_"
_NONCE_BYTES = 12
# What a seal is for is sealed in, so that nothing of another kind or layout is misread.
_VERSION, _RESUMES = b"1", b"resumes 1"


class _Entry(NamedTuple):
    expires: int
    settings: bytes
    owner: int


class SecretStore:
    """The store seals secrets, or keeps them by digest so that a lookup's time tells nothing."""

    def __init__(
        self,
        api_keys: Sequence[str] = (),
        gateway_name: str | None = None,
        named_keys: Mapping[str, str] | None = None,
    ) -> None:
        stretched = [_stretched(key) for key in api_keys or [""]]
        self._seals, self._name = [AESGCM(each[:32]) for each in stretched], gateway_name
        # Each key's salt is the same on every gateway, and tells nothing of the seal.
        self.cache_salts = [each[32:48].hex() for each in stretched]
        # A key with no name gets one that stays the same when keys are added or reordered.
        names = {key: name for name, key in (named_keys or {}).items()}
        self.key_names = [
            names.get(key, f"key-{each[48:52].hex()}")
            for key, each in zip(api_keys, stretched, strict=False)
        ] or ["anonymous"]
        self._held: dict[bytes, _Entry] = {}
        self._opened: dict[str, tuple[bytes, int]] = {}  # by the id of a session that still lives

    def issue(self, owner: int, settings: dict[str, Any], seconds: int) -> tuple[str, int]:
        """Returns a secret and its expiry. Sessions that it opens start with these settings."""
        expires, data = int(time.time()) + seconds, zlib.compress(msgspec.json.encode(settings))
        secret = _PREFIX + self.seal(owner, _VERSION, msgspec.msgpack.encode((expires, data)))
        if len(secret) > limits.SEALED_SECRET_CHARS:
            secret = self._keep(_Entry(expires, data, owner))
        return secret, expires

    def issue_to_resume(self, owner: int, session_id: str) -> str:
        """Returns a secret that opens nothing, and resumes this session on any gateway."""
        contents = int(time.time()) + limits.SNAPSHOT_SECONDS, session_id.encode()
        return _PREFIX + self.seal(owner, _RESUMES, msgspec.msgpack.encode(contents))

    def resumed_by(self, secret: str) -> tuple[int, str] | None:
        """Returns the key and the session of a live secret from `issue_to_resume`."""
        entry = self._unseal(secret, _RESUMES) if secret.startswith(_PREFIX) else None
        is_live = entry is not None and entry.expires > time.time()
        return (entry.owner, entry.settings.decode(errors="replace")) if entry and is_live else None

    def seal(self, owner: int, purpose: bytes, contents: bytes) -> str:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        sealed = nonce + self._seals[owner].encrypt(nonce, contents, purpose)
        return base64.urlsafe_b64encode(sealed).decode().rstrip("=")  # no subprotocol has "="

    def unseal(self, owner: int, purpose: bytes, text: str) -> bytes | None:
        try:
            sealed = base64.urlsafe_b64decode(text + "==")
            return self._seals[owner].decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], purpose)
        except (ValueError, InvalidTag):
            return None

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
        entry = self._held.get(digest(secret)) or self._unseal(secret, _VERSION)
        return entry if entry and entry.expires > time.time() else None

    def _unseal(self, secret: str, purpose: bytes) -> _Entry | None:
        for owner in range(len(self._seals)):
            if contents := self.unseal(owner, purpose, secret.removeprefix(_PREFIX)):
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
