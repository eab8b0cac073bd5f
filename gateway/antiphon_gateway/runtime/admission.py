"""How much of the server all clients, and those of one key, may have."""

from collections import Counter
from dataclasses import dataclass

from antiphon_gateway.engines.pool import EnginePool
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError


@dataclass(frozen=True)
class Quota:
    """Calls, tick sessions and HTTP requests are each counted apart."""

    in_all: int | None = None
    for_a_key: int | None = None
    idle_seconds: float = limits.IDLE_SECONDS

    def most_requests(self, pool: EnginePool) -> int:
        return self.in_all or max(limits.CALLS, pool.capacity)

    def is_used_up(self, held: int) -> bool:
        return self.for_a_key is not None and held >= self.for_a_key

    def check_key(self, held: int, what: str) -> None:
        if self.is_used_up(held):
            message = f"This API key already has {held} {what}, its --max-sessions-per-key."
            raise RequestError(ErrorCode.RATE_LIMITED, message)


def has_room(held: Counter[int], owner: int, limit: int, more: int = 0) -> bool:
    """In something that all keys draw on. A key that holds little is not shut out by another."""
    return held.total() + more <= limit or held[owner] + more <= limit // limits.KEY_SHARE
