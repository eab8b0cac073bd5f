"""Makes a pair of CURVE keys for each side of a link."""

import os
from pathlib import Path

import zmq

from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.keys import LinkKeys


def new_keys() -> tuple[LinkKeys, LinkKeys]:
    """Returns the gateway's keys, and the engine's."""
    gateway_public, gateway_secret = (key.decode() for key in zmq.curve_keypair())
    engine_public, engine_secret = (key.decode() for key in zmq.curve_keypair())
    return (
        LinkKeys(1, "gateway", gateway_secret, peer=engine_public),
        LinkKeys(1, "engine", engine_secret, peer=gateway_public),
    )


def write_keys(folder: Path) -> None:
    files = {folder / f"{keys.side}.keys": keys for keys in new_keys()}
    if taken := [path for path in files if path.exists()]:
        raise CommandError(f"{taken[0]} exists; remove it, or name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, keys in files.items():
            with open(path, "x", opener=lambda name, how: os.open(name, how, 0o600)) as file:
                # Z85 has no quote and no backslash.
                file.write(f'version = {keys.version}\nside = "{keys.side}"\n')
                file.write(f'secret = "{keys.secret}"\npeer = "{keys.peer}"\n')
            print(f"Give every {keys.side} --link-keys {path}")
    except OSError as error:
        raise CommandError(f"Cannot write to {folder}: {error.strerror}.") from None
