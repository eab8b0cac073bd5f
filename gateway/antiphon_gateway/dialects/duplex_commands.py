"""Reads the client events of vLLM-Omni's duplex dialect."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from antiphon_gateway.conversation.input import events
from antiphon_gateway.conversation.state.outbox import Notice
from antiphon_gateway.dialects import flat
from antiphon_gateway.dialects.base import Decoded
from antiphon_gateway.dialects.duplex_settings import answers_unasked, input_format, session_patch
from antiphon_gateway.parsing import Json
from antiphon_protocol import client_events as client
from antiphon_protocol import limits
from antiphon_protocol.audio import Rate
from antiphon_protocol.errors import ErrorCode, RequestError, explain
from antiphon_protocol.items import Id, InputText, Message
from antiphon_protocol.session import Text

_Fields = TypeVar("_Fields")
_Frame = Annotated[str, Meta(max_length=limits.DUPLEX_FRAME_CHARS)]
_ALIASES = {
    "audio.playback_ack": "playback.ack",
    "close": "session.close",
    "close_session": "session.close",
    "input.cancel": "input_audio_buffer.clear",
}
_WRAPPED = (
    *("barge_in", "input.cancel", "response.cancel", "session.update"),
    *("conversation.item.create", "conversation.item.delete", "conversation.item.truncate"),
)


@dataclass(frozen=True)
class TurnSignalled(Notice):
    event: str


class _Command(Struct, kw_only=True):
    type: str
    event_id: client.EventId | None = None


class _Audio(Struct):
    audio: bytes | None = None
    delta: bytes | None = None
    format: str | None = None
    sample_rate_hz: Rate | None = None


class _Frames(Struct):
    video_frames: Annotated[list[_Frame], Meta(max_length=limits.DUPLEX_FRAMES)] | None = None


class _Commit(Struct):
    response_create: bool | None = None
    create_response: bool | None = None


class _Ack(Struct):
    played_ms: Annotated[float, Meta(ge=0)]
    committed_ms: Annotated[float, Meta(ge=0)] | None = None
    response_id: Id | None = None
    item_id: Id | None = None


class _Signal(Struct):
    event: Annotated[str, Meta(max_length=limits.LABEL_CHARS)]
    payload: Json | None = None


class _Text(Struct):
    text: Text


def read(event: Json) -> list[Decoded]:
    command = msgspec.convert(event, _Command)
    kind, event_id = _ALIASES.get(command.type, command.type), command.event_id
    match kind:
        case "input_audio_buffer.append":
            return _append(event, event_id)
        case "input_audio_buffer.commit" | "input.commit":
            commit = msgspec.convert(event, _Commit)
            said = (
                commit.create_response if commit.response_create is None else commit.response_create
            )
            if said is None and kind == "input_audio_buffer.commit":
                return [events.EndTurn(answers_unasked, event_id=event_id)]
            return [events.EndTurn(lambda _: said is not False, event_id=event_id)]
        case "playback.ack":
            return [_played(msgspec.convert(event, _Ack), event_id)]
        case "barge_in":
            return [events.BargeIn(event_id=event_id)]
        case "input.text.append":
            return [_user_text(msgspec.convert(event, _Text).text, event_id)]
        case "turn.signal":
            signal = msgspec.convert(event, _Signal)
            if signal.event not in _WRAPPED:
                return [events.Echo(TurnSignalled(signal.event), event_id=event_id)]
            payload: Json = signal.payload or {}
            payload = {"session": payload} if signal.event == "session.update" else payload
            return read(payload | {"type": signal.event, "event_id": event_id})
    decoded = flat.as_ga(event | {"type": kind})
    if isinstance(decoded, client.SessionUpdate):
        return [events.Reconfigure(partial(session_patch, decoded.session), event_id=event_id)]
    return [decoded]


def _user_text(text: str, event_id: str | None) -> client.ItemCreate:
    return client.ItemCreate(Message(role="user", content=[InputText(text)]), event_id=event_id)


def _append(event: Json, event_id: str | None) -> list[Decoded]:
    sound = _fields(event, _Audio, ErrorCode.BAD_AUDIO)
    frames = _fields(event, _Frames, ErrorCode.BAD_FRAMES).video_frames or []
    data = sound.delta if sound.audio is None else sound.audio
    if data is None and not frames:
        raise RequestError(ErrorCode.BAD_AUDIO, "audio: This field is required.", "audio")
    decoded: list[Decoded] = [client.VideoAppend(image=f, event_id=event_id) for f in frames]
    if data is not None:
        format = partial(input_format, name=sound.format, rate=sound.sample_rate_hz)
        decoded.append(events.FormattedAudio(data, format, event_id=event_id))
    return decoded


def _played(ack: _Ack, event_id: str | None) -> events.Played:
    item_id = f"item_{ack.response_id}" if ack.response_id else ack.item_id
    if ack.item_id not in (None, item_id):
        message = f"item_id: The item of that response is {item_id!r}."
        raise RequestError(ErrorCode.PLAYBACK_MISMATCH, message, "item_id")
    heard_ms = ack.played_ms if ack.committed_ms is None else ack.committed_ms
    return events.Played(item_id, round(heard_ms), event_id=event_id)


def _fields(event: Any, kind: type[_Fields], code: ErrorCode) -> _Fields:
    try:
        return msgspec.convert(event, kind)
    except msgspec.ValidationError as error:
        cause = explain(error)
        raise RequestError(code, cause.message, cause.param) from None
