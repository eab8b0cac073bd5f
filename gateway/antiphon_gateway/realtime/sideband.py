"""Lets a back end follow and steer a call, on a socket beside the caller's."""

import dataclasses
import time
from collections.abc import Callable, Iterable

import msgspec

from antiphon_gateway.conversation.input import events
from antiphon_gateway.conversation.state.outbox import Notice, Output, refusal
from antiphon_gateway.dialects.base import NORMAL, REFUSED, Dialect
from antiphon_gateway.parsing import Json
from antiphon_gateway.realtime.event_rate import EventRate
from antiphon_gateway.realtime.patches import repatched, without_formats
from antiphon_gateway.realtime.transport import Transport
from antiphon_protocol import client_events as client
from antiphon_protocol import limits
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.ids import new_id

# No client can make an id this long, so it marks the errors that are a sideband's alone.
_MARK = "\0" * (limits.LABEL_CHARS + 1)
_CALLERS_OWN = ("resumable", "timings", "extras")


def is_sidebands(output: Output) -> bool:
    return isinstance(output, server.Error) and (output.error.event_id or "").startswith(_MARK)


class Sideband:
    def __init__(
        self,
        transport: Transport,
        dialect: Dialect,
        give: Callable[[events.Input, int], None],
        is_full: Callable[[], bool],
        on_written: Callable[[], None],
    ) -> None:
        self._transport, self._dialect = transport, dialect
        self._give, self._is_full, self._on_written = give, is_full, on_written
        self._mark, self._rate = _MARK + new_id("side"), EventRate()
        self._unsent_bytes, self._is_closed = 0, False
        transport.attach(self)

    # From the call

    def show(self, outputs: Iterable[Output]) -> None:
        """Sends all but sound, and the errors of other sidebands."""
        for output in outputs:
            if isinstance(output, server.Error) and is_sidebands(output):
                _, is_own, event_id = (output.error.event_id or "").partition(self._mark)
                if is_own:
                    detail = msgspec.structs.replace(output.error, event_id=event_id or None)
                    self._send(server.Error(detail))
            elif not isinstance(output, Notice | server.AudioDelta):
                self._send(output)

    def check_room(self) -> None:
        self._transport.check_room()

    def close(self, code: int = NORMAL) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._transport.close(code)

    def _send(self, event: server.ServerEvent) -> None:
        for each in () if self._is_closed else self._dialect.encode(event):
            self._transport.send(data := self._dialect.serialise(each))
            self._unsent_bytes += len(data)
        if self._unsent_bytes > limits.SIDEBAND_UNSENT_BYTES:  # the call does not wait for it
            self.close(REFUSED)

    # From the transport

    @property
    def is_full(self) -> bool:
        return self._is_full()

    def output_written(self) -> None:
        self._unsent_bytes = 0
        self._on_written()

    def receive(self, message: str | bytes) -> None:
        for event in self._dialect.decode(message):
            if isinstance(event, client.SessionClose):
                self.close()
            elif isinstance(event, client.ConnectionEvent | client.AudioAppend):
                cause = "type: Only the caller's own connection takes this event."
                error = RequestError(ErrorCode.INVALID_VALUE, cause, "type")
                self._send(refusal(error, event.event_id))
            else:
                event = repatched(self._rate.checked(event, time.monotonic()), _for_call)
                self._give(self._marked(event), len(message))

    def _marked(self, event: events.Input) -> events.Input:
        event_id = self._mark + (event.event_id or "")
        if isinstance(event, client.OutputVideoSteer):  # its id is its name in later events
            return event
        if isinstance(event, client.ResponseCreate) and (options := event.response):
            audio = without_formats({"audio": options.audio})["audio"]
            event.response = msgspec.structs.replace(options, audio=audio)
        if isinstance(event, msgspec.Struct):
            return msgspec.structs.replace(event, event_id=event_id)
        return dataclasses.replace(event, event_id=event_id)


def _for_call(patch: Json) -> Json:
    """Stock clients send their own audio formats, which would garble the caller's."""
    return without_formats({k: v for k, v in patch.items() if k not in _CALLERS_OWN})
