"""Orders one video's chunks as the reader takes them, and passes them on."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Literal

from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_gateway.conversation.video.prompt_track import Boundary, PromptTrack
from antiphon_protocol import limits, link
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode


@dataclass(frozen=True)
class Plan:
    chunk_frames: int
    fps: float
    frames: float = math.inf
    realtime: bool = False
    follows_speech: bool = False
    as_encoded: bool = False  # one event for each chunk, however large, and one for the trailer


@dataclass
class _Chunk:
    boundary: Boundary
    frames: int
    data: bytes = b""


class VideoStream:
    def __init__(self, out: Outbox, job: int, prompt: str, plan: Plan) -> None:
        self._out, self.plan = out, plan
        self.job, self.track = job, PromptTrack(prompt)
        self._frames_left = plan.frames
        self._drawing: _Chunk | None = None
        self._encoding: deque[_Chunk] = deque()
        self._last: _Chunk | None = None  # kept for the trailer, which has its final frame
        self._parts: list[bytes] = []
        self._sent = self._unwritten = 0
        self._runs_dry = -math.inf  # when a player would have shown all that was sent
        self._outcome: Literal["completed", "stopped"] | None = None
        self.ended = False

    @property
    def takes_steers(self) -> bool:
        return self._outcome is None

    @property
    def due(self) -> float | None:
        """Says when the next chunk may be ordered, unless something else has to happen first."""
        ahead = len(self._encoding)
        if self._drawing or self._outcome or ahead + self._unwritten > 1:
            return None
        if not self.plan.realtime:
            return -math.inf
        # One chunk in hand, and no more, so that a steer is seen soon.
        return self._runs_dry + (ahead - 1) * self.plan.chunk_frames / self.plan.fps

    def settle(self, now: float) -> None:
        if (due := self.due) is not None and now >= due:
            frames = int(min(self.plan.chunk_frames, self._frames_left))
            self._drawing = chunk = _Chunk(self.track.advance(), frames)
            self._frames_left -= frames
            self._out.command(
                link.NextChunk(self._out.session, self.job, chunk.boundary.blend, frames)
            )

    def output_written(self) -> None:
        self._unwritten = 0

    def stop(self) -> None:
        self._finish("stopped")

    def handle(self, report: link.JobEvent, now: float) -> None:
        match report:
            case link.ChunkDrawn() if self._drawing:
                self._encoding.append(self._drawing)
                self._drawing = None
                if not self._frames_left:
                    self._finish("completed")
            case link.FilePart():
                self._parts.append(report.data)
                if report.last:
                    data, self._parts = b"".join(self._parts), []
                    self._encoded(data, now)
            case link.Ended(outcome="done") if self._outcome:
                self._end(self._outcome)
            case link.Ended():
                self.fail(report.code or ErrorCode.ENGINE_ERROR, report.message)

    def fail(self, code: ErrorCode, message: str) -> None:
        kind = "invalid_request_error" if code is ErrorCode.INVALID_VALUE else "server_error"
        self._out.emit(server.Error(server.ErrorDetail(type=kind, code=code, message=message)))
        self._end("failed")

    def _finish(self, outcome: Literal["completed", "stopped"]) -> None:
        if self._outcome is None:
            self._outcome = outcome
            self._out.command(link.EndVideo(self._out.session, self.job))

    def _encoded(self, data: bytes, now: float) -> None:
        if self._encoding:
            (chunk := self._encoding.popleft()).data = data
            if self._outcome == "completed" and not (self._encoding or self.plan.as_encoded):
                self._last = chunk
            else:
                self._send(chunk, now)
        elif self._last:
            self._last.data += data
            self._send(self._last, now)
            self._last = None
        elif data and self._sent:
            self._out.emit(*self._events(data, self._sent - 1))

    def _send(self, chunk: _Chunk, now: float) -> None:
        first, *rest = self._events(chunk.data, self._sent)
        ids, first.num_frames = chunk.boundary, chunk.frames
        first.started_event_ids, first.active_event_ids = ids.started, ids.active
        first.completed_event_ids, first.superseded_event_ids = ids.completed, ids.superseded
        self._out.emit(first, *rest)
        self._sent, self._unwritten = self._sent + 1, self._unwritten + 1
        self._runs_dry = max(self._runs_dry, now) + chunk.frames / self.plan.fps

    def _events(self, data: bytes, index: int) -> list[server.OutputVideoChunk]:
        size = len(data) + 1 if self.plan.as_encoded else limits.VIDEO_EVENT_BYTES
        starts = range(0, len(data) or 1, size)
        return [server.OutputVideoChunk(index, data[at : at + size]) for at in starts]

    def _end(self, status: Literal["completed", "stopped", "failed"]) -> None:
        unsent = (each.boundary for each in (self._last, *self._encoding, self._drawing) if each)
        untold = [name for each in unsent for name in (*each.superseded, *each.completed)]
        self._out.emit(server.OutputVideoDone(status, self._sent, untold + self.track.unfinished))
        self.ended = True
