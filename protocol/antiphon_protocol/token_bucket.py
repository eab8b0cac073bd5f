"""Bounds a rate, while allowing a burst."""


class TokenBucket:
    def __init__(self, rate: float, burst: float) -> None:
        self._rate, self._burst = rate, burst
        self._tokens, self._at = burst, 0.0

    def take(self, now: float, cost: float = 1) -> bool:
        """Spends the cost, if there is that much. `now` is in seconds, on any one clock."""
        if self.wait(now, cost):
            return False
        self.spend(cost)
        return True

    def wait(self, now: float, cost: float = 0) -> float:
        """Returns the seconds until there is that much."""
        earned, self._at = (now - self._at) * self._rate, now
        self._tokens = min(self._tokens + earned, self._burst)
        return max(0.0, cost - self._tokens) / self._rate

    def spend(self, cost: float) -> None:
        """Spends the cost, even if that leaves a debt."""
        self._tokens -= cost
