"""Reads the CURVE keys that guard a tcp:// link, as `antiphon keys` writes them."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from antiphon_protocol.errors import CommandError

Side = Literal["gateway", "engine"]
Key = Annotated[str, Meta(pattern=r"^[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}\Z")]  # Z85


class LinkKeys(Struct):
    version: Literal[1]
    side: Side
    secret: Key
    peer: Key  # the public key of the other side, which alone is admitted


def keys_for(address: str, path: str | None, side: Side) -> LinkKeys | None:
    if not address.startswith("tcp://"):
        return None
    if path is None:
        raise CommandError(
            f"A tcp:// link needs --link-keys {side}.keys; make the files with `antiphon keys`."
        )
    try:
        keys = msgspec.toml.decode(Path(path).read_text(encoding="utf-8-sig"), type=LinkKeys)
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise CommandError(f"{path} is not a file that `antiphon keys` wrote, in UTF-8.") from None
    if keys.side != side:
        raise CommandError(f"{path} holds the {keys.side}'s keys; give the {side} {side}.keys.")
    return keys
