"""Refuses the events of a client that sends too many."""

from antiphon_gateway.conversation.input import events
from antiphon_protocol import limits
from antiphon_protocol.errors import ErrorCode, RequestError


class EventRate:
    def __init__(self) -> None:
        self._allowance, self._at = float(limits.EVENTS_IN_A_BURST), 0.0

    def checked(self, event: events.Input, now: float) -> events.Input:
        """Media is never refused, since a recording may be sent at any speed."""
        if isinstance(event, events.Media):
            return event
        earned, self._at = (now - self._at) * limits.EVENTS_A_SECOND, now
        self._allowance = min(self._allowance + earned, limits.EVENTS_IN_A_BURST)
        if self._allowance >= 1:
            self._allowance -= 1
            return event
        message = f"Events other than media are limited to {limits.EVENTS_A_SECOND} a second."
        error = RequestError(ErrorCode.RATE_LIMITED, message)
        return events.Unreadable(error, event_id=event.event_id)
