"""Saves each alert's best picture, and a clip of the seconds around it."""

import datetime
import io
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from antiphon_client._camera import Frame
from antiphon_client._watch import Alert
from antiphon_protocol.errors import CommandError
from antiphon_protocol.ids import new_id
from antiphon_protocol.server_events import WatchDecision

_BEFORE_MS, _AFTER_MS, _MOST_FRAMES = 5_000, 5_000, 120


@dataclass
class _Open:
    alert: Alert
    path: Path
    frames: list[Frame]
    best_score: float


class AlertFolder:
    """One camera's part of the folder. A full disk costs the files, and never the alert."""

    def __init__(self, folder: str, camera: str, warn: Callable[[str], None]) -> None:
        self._folder, self._camera, self._warn = Path(folder), camera, warn
        self._recent: deque[Frame] = deque(maxlen=_MOST_FRAMES)
        self._open: list[_Open] = []
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CommandError(f"Cannot write to {folder}: {error.strerror}.") from None

    def add_frame(self, frame: Frame) -> None:
        self._recent.append(frame)
        for each in list(self._open):
            if frame.ms > each.alert.timestamp_ms + _AFTER_MS:
                self._finish(each)
            else:
                each.frames.append(frame)

    def add_decision(self, decision: WatchDecision) -> None:
        """The frame that raised an alert often shows only the edge of the thing."""
        for each in self._open:
            frame = next((f for f in each.frames if f.ms == decision.timestamp_ms), None)
            score = decision.score or 0
            if frame and decision.request_id == each.alert.request_id and score > each.best_score:
                each.best_score = score
                self._write(each.path.with_suffix(".jpg"), frame.jpeg)

    def add_alert(self, alert: Alert) -> dict[str, str]:
        """Returns the files' paths. The clip comes a few seconds later."""
        now = datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%SZ")
        name = re.sub(r"[^\w-]+", "_", f"{self._camera[-40:]}-{alert.request_id or 'answer'}")
        path = self._folder / f"{now}-{name[:80]}-{new_id('')[-4:]}"
        frames = [each for each in self._recent if each.ms >= alert.timestamp_ms - _BEFORE_MS]
        self._open.append(_Open(alert, path, frames, alert.score or 0))
        self._write(path.with_suffix(".jpg"), alert.frame)
        return {"picture": str(path.with_suffix(".jpg")), "clip": str(path.with_suffix(".mp4"))}

    def close(self) -> None:
        for each in list(self._open):
            self._finish(each)

    def _finish(self, alert: _Open) -> None:
        self._open.remove(alert)
        self._write(alert.path.with_suffix(".mp4"), _clip(alert.frames))

    def _write(self, path: Path, data: bytes) -> None:
        try:
            (part := path.with_name(f".{path.name}")).write_bytes(data)
            part.replace(path)
        except OSError as error:
            self._warn(f"Cannot write {path}: {error.strerror}.")


def _clip(frames: list[Frame]) -> bytes:
    import av
    from PIL import Image

    images, file = [Image.open(io.BytesIO(each.jpeg)) for each in frames], io.BytesIO()
    width, height = (side + side % 2 for side in images[0].size)
    with av.open(file, "w", "mp4") as clip:
        stream = clip.add_stream("libx264", options={"preset": "veryfast"})
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        stream.codec_context.time_base = Fraction(1, 1000)
        # The last frame is given twice, or a player would not show it.
        times = [each.ms - frames[0].ms for each in frames]
        for image, ms in zip([*images, images[-1]], [*times, times[-1] + 1_000], strict=True):
            frame = av.VideoFrame.from_image(image)  # type: ignore[no-untyped-call]
            frame.pts, frame.time_base = ms, Fraction(1, 1000)
            clip.mux(stream.encode(frame))
        clip.mux(stream.encode(None))
    return file.getvalue()
