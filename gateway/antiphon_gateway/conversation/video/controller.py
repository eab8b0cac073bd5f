"""Takes a client's orders for video: to start one, to steer it and to stop it."""

import math

from antiphon_gateway.conversation.input.events import StartFixedVideo
from antiphon_gateway.conversation.input.media import Media
from antiphon_gateway.conversation.input.queue import EventQueue
from antiphon_gateway.conversation.state.engine_requests import (
    drawable,
    require_diffusion,
    require_language,
)
from antiphon_gateway.conversation.state.history import Entry
from antiphon_gateway.conversation.state.outbox import Notice, Outbox
from antiphon_gateway.conversation.video.prompt_track import DEFAULT_TRANSITION, Steer
from antiphon_gateway.conversation.video.stream import Plan, VideoStream
from antiphon_gateway.parsing import inline_bytes
from antiphon_protocol import client_events as client
from antiphon_protocol import limits, link
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.ids import new_id
from antiphon_protocol.sampling import Sampling, require_words
from antiphon_protocol.server_events import OutputVideoSteerQueued

VideoCommand = (
    client.OutputVideoStart | client.OutputVideoSteer | client.OutputVideoStop | StartFixedVideo
)


class VideoBegan(Notice):
    pass


class VideoController:
    def __init__(self, out: Outbox, inbox: EventQueue, media: Media) -> None:
        self._out, self._inbox, self._media = out, inbox, media
        self._reels: list[VideoStream] = []  # a second waits while the first is stopping
        self._used_ids: dict[str, None] = {}
        self._has_started = False

    @property
    def has_video(self) -> bool:
        return bool(self._reels)

    @property
    def due(self) -> float | None:
        return self._reels[0].due if self._reels else None

    @property
    def _steered(self) -> VideoStream | None:
        return next((stream for stream in self._reels if stream.takes_steers), None)

    def take(self, order: VideoCommand, engine: link.EngineInfo) -> None:
        match order:
            case client.OutputVideoStart():
                self._start(order, _plan(order, engine), engine)
            case StartFixedVideo():
                self._start(order.start, _plan_of_shoot(order, engine), engine)
            case client.OutputVideoSteer():
                given = order.transition_chunks
                chunks = DEFAULT_TRANSITION if given is None else given
                self._steer(Steer(order.event_id or new_id("event"), order.prompt, chunks))
            case client.OutputVideoStop() if stream := self._steered:
                stream.stop()
            case client.OutputVideoStop() if not self._has_started:  # else it crossed the end
                raise RequestError(ErrorCode.NOT_FOUND, "No video has been started.")

    def hear(self, turn: Entry) -> None:
        stream, words = self._steered, turn.text[: limits.PROMPT_CHARS]
        if stream and stream.plan.follows_speech and turn.role == "user" and words:
            try:
                self._steer(Steer(turn.id, words))
            except RequestError as error:
                self._out.refuse(error, None)

    def handle(self, report: link.JobEvent, now: float) -> bool:
        """False if the report is about another job."""
        for stream in self._reels:
            if stream.job == report.job:
                stream.handle(report, now)
                self._reels = [stream for stream in self._reels if not stream.ended]
                return True
        return False

    def settle(self, now: float) -> None:
        if self._reels:
            self._reels[0].settle(now)

    def output_written(self) -> None:
        for stream in self._reels:
            stream.output_written()

    def engine_lost(self) -> None:
        while self._reels:
            self._reels.pop(0).fail(ErrorCode.ENGINE_UNAVAILABLE, "The engine stopped.")

    def _start(self, start: client.OutputVideoStart, plan: Plan, engine: link.EngineInfo) -> None:
        require_words(start.prompt)
        sampling = _filmable(start, require_diffusion(engine))
        if self._steered or len(self._reels) > 1:
            message = "A video is being generated; stop it first, with output_video.stop."
            raise RequestError(ErrorCode.VIDEO_ACTIVE, message)

        def begin(picture: str | None) -> None:
            self._media.results()
            self._reels.append(stream := VideoStream(self._out, start.prompt, plan))
            self._has_started, lossless = True, start.quality == "lossless"
            self._out.command(
                link.StartVideo(
                    self._out.session, stream.job, sampling, plan.fps, lossless, picture
                )
            )
            self._out.emit(VideoBegan())

        if start.image is None:
            begin(None)
        else:
            shown = self._media.show(inline_bytes(start.image, "image"), "picture", "image", None)
            self._inbox.after_engine(lambda: begin(shown))

    def _steer(self, steer: Steer) -> None:
        require_words(steer.prompt)
        if steer.id in self._used_ids:
            message = "event_id: An earlier steer had this id."
            raise RequestError(ErrorCode.STEER_CONFLICT, message, "event_id")
        if (stream := self._steered) is None:
            raise RequestError(ErrorCode.STEER_FAILED, "No video is being generated.")
        if len(stream.track.overwritten) + 1 >= limits.STEERS_IN_A_CHUNK:
            message = f"{limits.STEERS_IN_A_CHUNK} steers have come during this chunk."
            raise RequestError(ErrorCode.RATE_LIMITED, message)
        self._used_ids[steer.id] = None
        if len(self._used_ids) > limits.REMEMBERED_STEERS:
            del self._used_ids[next(iter(self._used_ids))]
        stream.track.steer(steer)
        self._out.emit(OutputVideoSteerQueued(steer.prompt, event_id=steer.id))


def _video_of(engine: link.EngineInfo) -> link.VideoInfo:
    if (video := require_diffusion(engine).video) is None:
        message = "The loaded pipeline draws only pictures; give --diffusion a Helios for video."
        raise RequestError(ErrorCode.MODEL_NOT_LOADED, message)
    return video


def _plan(start: client.OutputVideoStart, engine: link.EngineInfo) -> Plan:
    chunk_frames, follows = _video_of(engine).chunk_frames, start.follow_speech
    if follows:
        require_language(engine)
    realtime = (follows or not start.max_chunks) if start.realtime is None else start.realtime
    frames = chunk_frames * (start.max_chunks or math.inf)
    return Plan(chunk_frames, start.fps, frames, realtime, follows)


def _plan_of_shoot(shoot: StartFixedVideo, engine: link.EngineInfo) -> Plan:
    video, served = _video_of(engine), require_diffusion(engine).model
    if shoot.model not in (None, served, engine.model):
        message = f"model: The served one is {served!r}."
        raise RequestError(ErrorCode.INVALID_VALUE, message, "model")
    frames, realtime = shoot.frames or video.frames, bool(shoot.start.realtime)
    return Plan(video.chunk_frames, shoot.start.fps, frames, realtime, as_encoded=True)


def _filmable(start: client.OutputVideoStart, pipeline: link.DiffusionInfo) -> Sampling:
    sampling = drawable(start, pipeline, limits.VIDEO_PIXELS)
    for side in ("width", "height"):
        if (getattr(sampling, side) or 0) % 2:
            param = "size" if start.size else side
            message = f"{param}: H.264 needs an even {side}."
            raise RequestError(ErrorCode.INVALID_VALUE, message, param)
    return sampling
