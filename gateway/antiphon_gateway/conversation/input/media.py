"""Tracks the pictures and recordings that the engine has been sent, and the newest frame."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass, replace

import msgspec

from antiphon_gateway.conversation.input.events import EventQueue
from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_protocol import limits, link
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.errors import ErrorCode, RequestError


@dataclass(frozen=True)
class Frame:
    """A frame or a clip. One that shows no change has the picture of the one before it."""

    ms: float
    label: str | None = None  # the client's name for it
    picture: str = ""
    look: bytes = b""
    still: bytes = b""


class Media:
    """Names media by numbers of one width, so that a later id sorts after an earlier one."""

    def __init__(self, out: Outbox, queue: EventQueue) -> None:
        self._out, self._queue = out, queue
        self._ids = (f"{number:010}" for number in itertools.count())
        self._unread: dict[str, tuple[link.Show | None, str, str | None]] = {}
        self._kept: dict[str, link.Show] = {}  # the engine has these; some without their bytes here
        self._results: dict[str, link.MediaRead | RequestError] = {}
        self._frames: dict[str, Frame] = {}  # of the unread frames and clips
        self.newest: Frame | None = None
        self.arrived: list[Frame] = []  # read, and not yet taken by a watch
        self.is_watched = False
        self._is_off = False  # there were frames, and they have been cleared

    @property
    def newest_frame(self) -> str | None:
        return self.newest.picture if self.newest else None

    @property
    def last_sent_frame(self) -> str | None:
        """Gives the id of the last frame, which the engine may not have read yet."""
        return next(reversed(self._frames), self.newest_frame)

    @property
    def is_reading(self) -> bool:
        return bool(self._unread)

    def show(
        self,
        data: bytes,
        kind: link.Shown,
        param: str,
        event_id: str | None,
        frame: Frame | None = None,
        *,
        wants_jpeg: bool = False,
    ) -> str:
        show = link.Show(self._out.session, next(self._ids), kind, wants_jpeg, data=data)
        if frame:
            self._frames[show.id] = frame
        self._unread[show.id] = (show, param, event_id)
        self._queue.send_media(show)
        return show.id

    def transcribe(self, data: bytes, format: AudioFormat, param: str) -> str:
        recording = link.Recording(self._out.session, next(self._ids), format, data=data)
        self._unread[recording.id] = (None, param, None)
        self._queue.send_media(recording)
        return recording.id

    def read(self, report: link.MediaRead) -> tuple[RequestError, str | None] | None:
        """Returns a camera frame's error, with the id of the event that brought it."""
        if report.id not in self._unread:
            return None
        show, param, event_id = self._unread.pop(report.id)
        error = RequestError(ErrorCode.INVALID_MEDIA, f"{param}: {report.error}.", param)
        if show and not report.error and not report.unchanged:
            self._kept[show.id] = show
        if (frame := self._frames.pop(report.id, None)) is None:
            self._results[report.id] = error if report.error else report
        elif report.error:
            return error, event_id
        elif not report.unchanged:
            self._see(replace(frame, picture=report.id, look=report.look, still=report.still))
        elif self.newest:
            self._out.measure("unchanged")
            self._see(replace(self.newest, ms=frame.ms, label=frame.label))
        return None

    def _see(self, frame: Frame) -> None:
        self.newest = frame
        self.arrived.append(frame)

    def take_frames(self) -> list[Frame]:
        """Returns the frames that have been read since the last call."""
        frames, self.arrived = self.arrived, []
        return frames

    def rewind(self) -> None:
        """Has the newest frame be the next that is taken, for a watch that begins now."""
        self.arrived = [self.newest] if self.newest else []

    def results(self) -> dict[str, link.MediaRead]:
        """Returns what the engine made of the media in an item, or raises the first error."""
        results, self._results = self._results, {}
        for result in results.values():
            if isinstance(result, RequestError):
                raise result
        return {key: each for key, each in results.items() if isinstance(each, link.MediaRead)}

    def take_restart(self) -> bool:
        """Says, once, that a frame has come since the frames were cleared."""
        has_restarted = self._is_off and self.newest is not None
        self._is_off = self._is_off and not has_restarted
        return has_restarted

    def clear_frames(self) -> list[str]:
        if self.newest:
            self._is_off = True
            self._out.command(link.Forget(self._out.session, [], camera_is_off=True))
        self.newest, self.arrived = None, []
        return [show.id for show in self._kept.values() if show.kind in ("frame", "clip")]

    def keep_only(self, wanted: Collection[str | None]) -> None:
        if unwanted := [
            key for key in self._kept if key not in wanted and key != self.newest_frame
        ]:
            self._kept = {key: show for key, show in self._kept.items() if key not in unwanted}
            self._out.command(link.Forget(self._out.session, unwanted))
        room = limits.KEPT_PICTURE_BYTES
        for key, show in reversed(self._kept.items()):
            if len(show.data) > room:
                self._kept[key] = msgspec.structs.replace(show, data=b"")
            else:
                room -= len(show.data)

    def drop_bytes(self) -> None:
        self._kept = {key: msgspec.structs.replace(s, data=b"") for key, s in self._kept.items()}

    def unread_frames(self) -> list[tuple[RequestError, str | None]]:
        """Returns refusals for frames that a lost engine had not read, and may have died of."""
        cause = "The engine stopped before it had read this."
        unread = (self._unread[key] for key in self._frames)
        code = ErrorCode.ENGINE_UNAVAILABLE
        return [
            (RequestError(code, f"{param}: {cause}", param), event) for _, param, event in unread
        ]

    def resend(self) -> list[str]:
        """Gives a new engine the pictures whose bytes were kept. Returns the others' ids."""
        self._unread.clear()
        self._results.clear()
        self._frames.clear()
        self.arrived.clear()
        lost = [key for key, show in self._kept.items() if not show.data]
        self._kept = {key: show for key, show in self._kept.items() if show.data}
        if self.newest_frame in lost:
            self.newest = None
        for show in self._kept.values():
            self._queue.send_media(msgspec.structs.replace(show, is_resent=True))
        return lost
