"""Implements vLLM-Omni's streaming video dialect: one video for each socket, in binary frames."""

import secrets
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from antiphon_gateway.conversation.input import events
from antiphon_gateway.conversation.state.outbox import Output
from antiphon_gateway.conversation.video.controller import VideoBegan
from antiphon_gateway.dialects.base import ATTACHED, Decoded, Dialect, check_size
from antiphon_gateway.engines.pool import DRAWER, Need
from antiphon_gateway.parsing import Json, converted
from antiphon_protocol import client_events as client
from antiphon_protocol import limits
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode, RequestError, form
from antiphon_protocol.sampling import Fps, Prompt, Sampling, filled, require_words
from antiphon_protocol.session import Session

_ID_LISTS = [f"{name}_event_ids" for name in ("started", "active", "completed", "superseded")]


class _Fallbacks(Struct):
    sampling_params: Json | None = None
    video_params: Json | None = None
    extra_params: Json | None = None


class _Reference(Struct):
    image_url: str


class _Start(Sampling, kw_only=True):
    prompt: Prompt
    model: Annotated[str, Meta(max_length=limits.VIDEO_MODEL_CHARS)] | None = None
    format: Literal["m4s"] = "m4s"
    fps: Fps = 24
    num_frames: Annotated[int, Meta(ge=1, le=limits.VIDEO_FRAMES)] | None = None
    seconds: (
        Annotated[str, form(r"\A[1-9][0-9]{0,4}\Z", "a whole number, from 1 to 99999")] | None
    ) = None
    quality: Literal["high", "lossless"] | None = None
    image_reference: _Reference | None = None
    realtime: bool | None = None
    preencode_mp4: bool | None = None


class _Event(Struct):
    prompt: Prompt | None = None
    negative_prompt: None = None
    multi_modal_data: Annotated[dict[str, Json], Meta(min_length=1)] | None = None


class _Named(Struct):
    event_id: Annotated[str, Meta(min_length=1, max_length=limits.LABEL_CHARS)] | None = None


class _Interaction(Struct):
    event: _Event
    transition_chunks: (
        Annotated[float, Meta(ge=0, le=limits.TRANSITION_CHUNKS, multiple_of=1)] | None
    ) = None


class Video(Dialect):
    converses = False
    idle_code = ErrorCode.CONFIG_TIMEOUT

    def __init__(self) -> None:
        self.idle_seconds = limits.FIRST_EVENT_SECONDS
        self._request = {"request_id": f"video_stream-{secrets.token_hex(16)}"}
        self._config: Json = {}
        self._began = False
        self._frames_sent = 0  # binary ones

    def need(self, settings: Session) -> Need:
        return DRAWER

    def encode(self, output: Output) -> list[Json]:
        if self.is_over:
            return []
        match output:
            case VideoBegan():
                self._began = True
                started = {"format": "m4s", "config": self._config}
                return [{"type": "video.start", **self._request, **started}]
            case server.OutputVideoChunk():
                return [self._chunk(output)]
            case server.OutputVideoSteerQueued():
                told = {**self._request, "event_id": output.event_id}
                return [{"type": "session.interaction.queued", **told}]
            case server.OutputVideoDone():
                self.is_over = True
                ending = {"chunks": self._frames_sent, "stopped": output.status != "completed"}
                cut_off = {"superseded_event_ids": output.superseded_event_ids}
                return [{"type": "session.done", **self._request, **ending, **cut_off}]
            case server.SessionHeartbeatAck():
                return [{"type": "session.pong"}]
            case server.Error():
                return [self._error(output.error)]
        return []

    def decode(self, message: str | bytes) -> list[Decoded]:
        events = super().decode(message)
        self.idle_seconds = None
        return events

    def _read(self, message: str | bytes) -> list[Decoded]:
        is_first = self.idle_seconds is not None
        check_size(message, limits.VIDEO_START_BYTES if is_first else limits.VIDEO_CONTROL_BYTES)
        event = msgspec.json.decode(message, type=Json)
        match event.get("type"), is_first:
            case "session.start", True:
                return [self._start(event)]
            case "session.interaction", False:
                return [_interaction(event.get("interaction"))]
            case "session.ping", False:
                return [client.SessionHeartbeat()]
            case "session.stop", False:
                return [client.OutputVideoStop()]
        known = "session.start" if is_first else "session.interaction, session.ping or session.stop"
        raise RequestError(ErrorCode.INVALID_VALUE, f"type: Expected {known}.", "type")

    def _start(self, event: Json) -> events.StartFixedVideo:
        more = converted(event, _Fallbacks)
        fields = filled(event, more.sampling_params, more.video_params, more.extra_params)
        given = converted(fields, _Start)
        if given.preencode_mp4:
            message = "extra_params.preencode_mp4: A stream is encoded as it is drawn."
            raise RequestError(ErrorCode.INVALID_VALUE, message, "extra_params.preencode_mp4")
        frames = given.num_frames or (
            round(int(given.seconds) * given.fps) if given.seconds else None
        )
        if frames and frames > limits.VIDEO_FRAMES:
            message = f"seconds: The limit is {limits.VIDEO_FRAMES} frames."
            raise RequestError(ErrorCode.INVALID_VALUE, message, "seconds")
        # Not the picture, which would be too large an echo for some clients.
        self._config = filled({"extra_params": more.extra_params}, msgspec.to_builtins(given))
        self._config |= {"fps": fields.get("fps", 24)}
        self._config.pop("image_reference", None)
        start = client.OutputVideoStart(
            **given.given(),
            prompt=given.prompt,
            fps=given.fps,
            realtime=given.realtime,
            image=given.image_reference.image_url if given.image_reference else None,
            quality=given.quality or "high",
        )
        return events.StartFixedVideo(start, frames, given.model, event_id=None)

    def _chunk(self, chunk: server.OutputVideoChunk) -> Json:
        self._frames_sent += 1
        return {
            "type": "video.chunk_metadata",
            **self._request,
            "kind": "media" if chunk.num_frames else "trailer",
            "transport_chunk_index": self._frames_sent - 1,
            "generation_chunk_index": chunk.index if chunk.num_frames else None,
            "num_frames": chunk.num_frames,
            "byte_length": len(chunk.video),
            **{name: getattr(chunk, name) for name in _ID_LISTS},
            ATTACHED: chunk.video,
        }

    def _error(self, error: server.ErrorDetail) -> Json:
        self.is_over = not self._began
        message = error.message
        if error.param == "image":
            message = message.replace("image", "image_reference.image_url", 1)
        told = {"type": "error", "code": error.code, "message": message}
        return filled(told, {"event_id": error.event_id}, self._request if self._began else None)


def _interaction(fields: Any) -> Decoded:
    event_id = converted(fields, _Named, "interaction").event_id
    try:
        given = converted(fields, _Interaction, "interaction")
        for track in given.event.multi_modal_data or ():
            message = f"The track {track[:100]!r} is not served: no pipeline here takes one."
            raise RequestError(ErrorCode.UNSUPPORTED_TRACK, message)
        require_words(prompt := given.event.prompt or "", "interaction.event.prompt")
    except RequestError as error:
        return events.Unreadable(error, event_id=event_id)
    chunks = None if given.transition_chunks is None else int(given.transition_chunks)
    return client.OutputVideoSteer(prompt, chunks, event_id=event_id or secrets.token_hex(16))
