"""Bounds the rate of one connection's events."""

from antiphon_gateway.conversation.input import events
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.token_bucket import TokenBucket


class EventRate:
    def __init__(self) -> None:
        self._bucket = TokenBucket(limits.EVENTS_A_SECOND, limits.EVENTS_IN_A_BURST)

    def checked(self, event: events.Input, now: float) -> events.Input:
        """Returns the event or its refusal. Media passes, as recordings come at any speed."""
        if isinstance(event, events.Media) or self._bucket.take(now):
            return event
        message = f"Events other than media are limited to {limits.EVENTS_A_SECOND} a second."
        error = RequestError(ErrorCode.RATE_LIMITED, message)
        return events.Unreadable(error, event_id=event.event_id)
