"""Names for sessions, items, responses and events."""

import random
import secrets


def new_id(prefix: str) -> str:
    """At most 32 characters for a prefix of up to nine: some clients rewrite longer ids."""
    return f"{prefix}_{secrets.token_hex(11)}"


def new_event_id() -> str:
    """It opens nothing, so it can do without a call to the system."""
    return f"event_{random.getrandbits(88):022x}"
