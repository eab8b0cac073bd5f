"""Numbers a resumable session's events, and keeps them until the client has them."""

import hmac
import secrets
from collections import deque
from collections.abc import Callable

from antiphon_gateway.parsing import Json
from antiphon_protocol import limits
from antiphon_protocol.client_events import SessionResume
from antiphon_protocol.errors import ErrorCode, RequestError


class Journal:
    def __init__(self, serialise: Callable[[Json], bytes]) -> None:
        self._serialise = serialise
        self.token = secrets.token_urlsafe(32)
        self.generation = 1
        self._retry: tuple[str, str] | None = None  # the token and event id of the last resume
        self._events: deque[bytes] = deque()
        self._bytes = self._last = 0

    @classmethod
    def restored(
        cls, serialise: Callable[[Json], bytes], request: SessionResume, generation: int
    ) -> "Journal":
        """Returns an empty journal that goes on from where the client is, and takes its token."""
        journal = cls(serialise)
        journal.token, journal.generation = request.resume_token, generation
        journal._last = request.last_received_server_event_seq
        return journal

    @property
    def last(self) -> int:
        return self._last

    def add(self, event: Json) -> bytes:
        self._last += 1
        data = self._serialise(event | {"server_event_seq": self._last})
        self._events.append(data)
        self._bytes += len(data)
        while self._bytes > limits.JOURNAL_BYTES:
            self._bytes -= len(self._events.popleft())
        return data

    def acknowledge(self, number: int) -> None:
        if number > self._last:
            message = f"server_event_seq: The last event sent was {self._last}."
            raise RequestError(ErrorCode.INVALID_ACK, message, "server_event_seq")
        while len(self._events) > self._last - number:
            self._bytes -= len(self._events.popleft())

    def resume(self, request: SessionResume) -> list[bytes] | None:
        """Returns the events that were missed, or None if some are no longer kept."""
        # The answer to a resume can be lost too, and the new token with it. So the very same
        # request is good again, until the client has shown that it was answered.
        is_retry = self._retry is not None and self._retry[1] == request.event_id
        expected = self._retry[0] if self._retry and is_retry else self.token
        if not hmac.compare_digest(request.resume_token.encode(), expected.encode()):
            message = "resume_token: It is not this session's latest."
            raise RequestError(ErrorCode.INVALID_RESUME_TOKEN, message, "resume_token")
        missed = self._last - request.last_received_server_event_seq
        if missed < 0:
            param = "last_received_server_event_seq"
            message = f"{param}: The last event sent was {self._last}."
            raise RequestError(ErrorCode.INVALID_RESUME, message, param)
        if missed > len(self._events):
            return None
        self.acknowledge(request.last_received_server_event_seq)
        self._retry = (expected, request.event_id) if request.event_id else None
        self.token, self.generation = secrets.token_urlsafe(32), self.generation + 1
        return list(self._events)

    def client_spoke(self) -> None:
        self._retry = None
