"""Implements vLLM-Omni's Mage-VL dialect: clips and questions in, comments out, and no history."""

import re
import secrets
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from antiphon_gateway.conversation.input import events
from antiphon_gateway.conversation.state.outbox import Output, RemarksCancelled
from antiphon_gateway.conversation.state.settings import new_session, updated
from antiphon_gateway.conversation.watch.remarks import Remark
from antiphon_gateway.conversation.watch.watcher import NARRATES, Settled
from antiphon_gateway.dialects.base import Decoded, Dialect, check_size
from antiphon_gateway.options import WatchOptions
from antiphon_gateway.parsing import Json, converted
from antiphon_protocol import limits
from antiphon_protocol import server_events as server
from antiphon_protocol.client_events import Timestamp, VideoAppend
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.session import Session, Text

_CLOSE_CODES = {ErrorCode.INVALID_SESSION_ID: 4400, ErrorCode.SESSION_ID_IN_USE: 4409}
_FULL = 4429
_NO_EFFECT = ("input.commit", "response.create", "playback.ack")  # what is due is said at once
_CAPABILITIES = {
    "input_modalities": ["text", "video"],
    "output_modalities": ["text"],
    "proactive": True,
}
_SETTINGS = {"output_modalities": ["text"], "watch": {}, "extras": {NARRATES: True}}


class _Event(Struct):
    type: str
    modality: str | None = None
    data: Any = None


class _Window(Struct):
    data: Any = None
    frames: Any = None
    frame: Any = None
    codec: Any = None
    segment_id: Annotated[str, Meta(max_length=limits.LABEL_CHARS)] | int | None = None
    pts_ms: Timestamp | None = None


class Mage(Dialect):
    name: str
    converses = False
    idle_code = ErrorCode.IDLE_TIMEOUT

    def __init__(self, name: str | None, options: WatchOptions, *, scores: bool) -> None:
        self.name = f"mage-{secrets.token_hex(16)}" if name is None else name
        self.idle_seconds, self._most_bytes = options.idle_timeout, options.max_message_bytes
        self._scores = scores
        self._index = 0
        self._cause: Json = {}

    def check_name(self, in_use: Iterable[str | None]) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,128}", self.name):
            message = "session_id: Expected 1 to 128 letters, digits, '-', '_' or '.'."
            raise RequestError(ErrorCode.INVALID_SESSION_ID, message, "session_id")
        if self.name in in_use:
            message = "session_id: Another socket has that id."
            raise RequestError(ErrorCode.SESSION_ID_IN_USE, message, "session_id")

    def close_code(self, refusal: RequestError) -> int:
        return _CLOSE_CODES.get(refusal.code, _FULL)

    def initial(self, model: str | None, patch: Json) -> Session:
        return updated(new_session(), _SETTINGS)

    def encode(self, output: Output) -> list[Json]:
        index = {"response_index": self._index}
        match output:
            case server.SessionCreated():
                told = {"session_id": self.name, "model": output.session["model"]}
                return [{"type": "session.created", **told, "capabilities": _CAPABILITIES}]
            case Remark():
                label, ms = (output.frame.label, output.frame.ms) if output.frame else (None, None)
                self._cause = {
                    "trigger": output.trigger,
                    "score": output.score,
                    "segment_id": label,
                    "pts_ms": ms,
                }
            case server.ResponseCreated():
                self._index += 1
                return [{"type": "response.created", "response_index": self._index, **self._cause}]
            case server.TextDelta():
                return [
                    {"type": "response.delta", **index, "modality": "text", "data": output.delta}
                ]
            case server.ResponseDone() if output.response.status != "cancelled":
                failure = (output.response.status_details or {}).get("error")
                errors = [_error(failure["code"], failure["message"])] if failure else []
                return [*errors, {"type": "response.done", **index}]
            case server.ResponseDone() | RemarksCancelled(cancelled=False):
                return [{"type": "response.cancelled", **index}]
            case server.WatchDecision() if self._scores:
                told = {
                    "score": output.score,
                    "threshold": output.threshold,
                    "action": output.action,
                }
                return [{"type": "gate.score", **told, "pts_ms": output.timestamp_ms}]
            case server.Error():
                return [_error(output.error.code, output.error.message)]
            case Settled():
                self.is_over = True
        return []

    def _read(self, message: str | bytes) -> list[Decoded]:
        check_size(message, self._most_bytes, ", the server's --max-message-bytes")
        event = msgspec.json.decode(message, type=_Event)
        match event.type, event.modality:
            case "input.append", "video":
                return [_clip(converted(event.data, _Window, "data"))]
            case "input.append", "text":
                text = converted(event.data, Text, "data").strip()
                return [events.Ask(text, event_id=None)] if text else []
            case "input.append", _:
                raise RequestError(ErrorCode.INVALID_VALUE, "modality: Expected 'text' or 'video'.")
            case "response.cancel", _:
                return [events.CancelRemarks(event_id=None)]
            case "close", _:
                self.idle_seconds = None  # now it is the client that waits
                return [events.FlushWatch(event_id=None)]
        if event.type not in _NO_EFFECT:
            raise RequestError(
                ErrorCode.INVALID_VALUE, f"type: There is no event {event.type[:100]!r}."
            )
        return []


def _clip(window: _Window) -> events.Clip:
    given = window.data or window.frames or window.frame or window.codec
    if isinstance(given, dict):
        given = next(
            filter(None, map(given.get, ("video_base64", "frames", "frame", "codec"))), None
        )
    if not isinstance(given, str):
        message = "data.data.video_base64: Expected an MP4 clip in base64."
        raise RequestError(ErrorCode.MISSING_PARAMETER, message)
    label = None if window.segment_id is None else str(window.segment_id)
    return events.Clip(VideoAppend(video=given, timestamp_ms=window.pts_ms), label, event_id=None)


def _error(code: str | None, message: str) -> Json:
    return {"type": "error", "code": code, "message": message}
