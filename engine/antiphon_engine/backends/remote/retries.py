"""This module decides whether a refused request is sent again, and when."""

import email.utils
import math
import random
import time
from datetime import UTC

import httpx

_MOST_RETRIES = 2
_FIRST_SECONDS = 0.25  # a listener is waiting


class Retries:
    """These are one request's retries. All of their waits end within `seconds` of the first try."""

    def __init__(self, seconds: float) -> None:
        self._deadline, self._made = time.monotonic() + seconds, 0

    def wait_after(self, response: httpx.Response) -> float | None:
        """Return the seconds to wait before the next try, or None to give up."""
        status = response.status_code
        may_pass = status in (408, 429) or (status >= 500 and status != 501)
        is_final = response.headers.get("x-should-retry") == "false"
        if is_final or not may_pass or self._made == _MOST_RETRIES:
            return None
        # The jitter keeps calls that were refused together from coming back together.
        backoff = _FIRST_SECONDS * 2**self._made * random.uniform(0.75, 1)
        wait = max(backoff, _asked_seconds(response.headers))
        self._made += 1
        return wait if time.monotonic() + wait < self._deadline else None


def _asked_seconds(headers: httpx.Headers) -> float:
    """Read `retry-after-ms`, or `Retry-After` as seconds or a date. Anything else asks for 0."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        if math.isfinite(seconds):
            return seconds
    try:
        date = email.utils.parsedate_to_datetime(headers.get("retry-after", ""))
    except (ValueError, OverflowError):
        return 0
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
