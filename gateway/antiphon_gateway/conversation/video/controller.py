"""Takes a client's commands for video: to start one, to steer it and to stop it."""

import math
from collections import deque

from antiphon_gateway.conversation.input.events import EventQueue, StartFixedVideo
from antiphon_gateway.conversation.input.media import Media
from antiphon_gateway.conversation.state.engine_requests import (
    drawable,
    require_diffusion,
    require_language,
)
from antiphon_gateway.conversation.state.history import Entry
from antiphon_gateway.conversation.state.interpreter import Interpreter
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
_DRAWING = "[You are drawing a live video for the user, which changes to show what they describe.]"


class VideoBegan(Notice):
    pass


class VideoController:
    def __init__(self, out: Outbox, queue: EventQueue, media: Media) -> None:
        self._out, self._queue, self._media = out, queue, media
        self._streams: list[VideoStream] = []  # a second waits while the first is stopping
        self._used_ids: dict[str, None] = {}
        self._has_started = False
        self._interpreter = Interpreter(out)
        self._unread: deque[Entry] = deque(maxlen=limits.STEERS_IN_A_CHUNK)

    @property
    def has_video(self) -> bool:
        return bool(self._streams)

    @property
    def due(self) -> float | None:
        return self._streams[0].due if self._streams else None

    @property
    def _steered(self) -> VideoStream | None:
        return next((stream for stream in self._streams if stream.takes_steers), None)

    def take(self, order: VideoCommand, engine: link.EngineInfo) -> None:
        match order:
            case client.OutputVideoStart():
                self._start(order, _plan(order, engine), engine)
            case StartFixedVideo():
                self._start(order.start, _plan_of_fixed(order, engine), engine)
            case client.OutputVideoSteer():
                given = order.transition_chunks
                chunks = DEFAULT_TRANSITION if given is None else given
                self._steer(Steer(order.event_id or new_id("event"), order.prompt, chunks))
            case client.OutputVideoStop() if stream := self._steered:
                stream.stop()
            case client.OutputVideoStop() if not self._has_started:  # else it crossed the end
                raise RequestError(ErrorCode.NOT_FOUND, "No video has been started.")

    def hear(self, turn: Entry) -> None:
        stream = self._steered
        if stream and stream.plan.follows_speech and turn.role == "user" and turn.text:
            self._unread.append(turn)

    def advise(self, turn: Entry) -> bool:
        """Says whether a turn can be answered, which it can once it has been read."""
        return turn not in self._unread

    def settle(self, now: float) -> None:
        while self._unread:
            words = self._unread[0].text[: limits.PROMPT_CHARS]
            if not (reading := self._interpreter.reading(link.Interpret("", 0, words, "steer"))):
                break
            turn = self._unread.popleft()
            if reading.intent == "talk" and not self._interpreter.failure:
                turn.briefing = _DRAWING
            elif self._steered:
                try:
                    self._steer(Steer(turn.id, words))
                    turn.script = "Okay."
                except RequestError as error:
                    self._out.refuse(error, None)
        if self._streams:
            self._streams[0].settle(now)

    def output_written(self) -> None:
        for stream in self._streams:
            stream.output_written()

    def engine_lost(self) -> None:
        self._interpreter.stop()
        self._unread.clear()
        while self._streams:
            self._streams.pop(0).fail(ErrorCode.ENGINE_UNAVAILABLE, "The engine stopped.")

    def _start(self, start: client.OutputVideoStart, plan: Plan, engine: link.EngineInfo) -> None:
        require_words(start.prompt)
        sampling = _video_sampling(start, require_diffusion(engine))
        if self._steered or len(self._streams) > 1:
            message = "A video is being generated; stop it first, with output_video.stop."
            raise RequestError(ErrorCode.VIDEO_ACTIVE, message)

        def begin(picture: str | None) -> None:
            self._media.results()
            self._has_started, lossless = True, start.quality == "lossless"

            def handle(report: link.JobEvent, now: float) -> None:
                stream.handle(report, now)
                if stream.ended:
                    self._streams.remove(stream)

            job = self._out.start_job(
                handle, link.StartVideo, sampling, plan.fps, lossless, picture
            )
            self._streams.append(stream := VideoStream(self._out, job, start.prompt, plan))
            self._out.emit(VideoBegan())

        if start.image is None:
            begin(None)
        else:
            shown = self._media.show(inline_bytes(start.image, "image"), "picture", "image", None)
            self._queue.after_engine(lambda: begin(shown))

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


def _plan_of_fixed(fixed: StartFixedVideo, engine: link.EngineInfo) -> Plan:
    video, served = _video_of(engine), require_diffusion(engine).model
    if fixed.model not in (None, served, engine.model):
        message = f"model: The served one is {served!r}."
        raise RequestError(ErrorCode.INVALID_VALUE, message, "model")
    frames, realtime = fixed.frames or video.frames, bool(fixed.start.realtime)
    return Plan(video.chunk_frames, fixed.start.fps, frames, realtime, as_encoded=True)


def _video_sampling(start: client.OutputVideoStart, pipeline: link.DiffusionInfo) -> Sampling:
    sampling = drawable(start, pipeline, limits.VIDEO_PIXELS)
    for side in ("width", "height"):
        if (getattr(sampling, side) or 0) % 2:
            param = "size" if start.size else side
            message = f"{param}: H.264 needs an even {side}."
            raise RequestError(ErrorCode.INVALID_VALUE, message, param)
    return sampling
