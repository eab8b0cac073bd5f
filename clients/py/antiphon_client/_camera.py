"""Reads frames at a set rate from a file, a webcam, or an RTSP or MJPEG camera."""

import asyncio
import contextlib
import re
import sys
import threading
import time
from collections.abc import AsyncGenerator, Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from antiphon_protocol.errors import CommandError

# av takes long to import, and every `antiphon` command loads this package, the gateway too.
if TYPE_CHECKING:
    import av

_SILENCE_SECONDS = 10.0  # after which a camera counts as lost
_RETRY_SECONDS = 2.0
_WEBCAMS = {"darwin": "avfoundation", "win32": "dshow"}


class SourceFailed(OSError):
    """The file or the camera cannot be read."""


@dataclass(frozen=True)
class Frame:
    ms: int  # into the file, or since the watch began
    jpeg: bytes


def shown(source: str) -> str:
    """Returns the source without the password or the token that a camera's address may hold."""
    return re.sub(r"(?<=://).*@|\?.*", "", source) if "://" in source else source


def frames_of(
    source: str, fps: float, *, waits: bool = False
) -> AsyncGenerator[Frame | SourceFailed]:
    """Yields frames and losses. A camera is tried for ever once it has worked, or with `waits`."""
    is_live = "://" in source or _is_webcam(source)
    return _from_camera(source, fps, has_worked=waits) if is_live else _from_file(source, fps)


async def _from_file(path: str, fps: float) -> AsyncGenerator[Frame | SourceFailed]:
    from antiphon_client.internal.files import timed_frames

    frames = timed_frames(path, fps)
    try:
        while timed := await asyncio.to_thread(next, frames, None):
            yield Frame(round(timed[0] * 1000), timed[1])
    except CommandError as error:
        raise SourceFailed(str(error)) from None


async def _from_camera(
    source: str, fps: float, *, has_worked: bool
) -> AsyncGenerator[Frame | SourceFailed]:
    loop, stop = asyncio.get_running_loop(), threading.Event()
    news: list[Frame | SourceFailed] = []
    has_news = asyncio.Event()

    def post(item: Frame | SourceFailed) -> None:
        news[:] = [*(each for each in news if type(each) is not type(item)), item]  # newest wins
        has_news.set()

    def read() -> None:
        with contextlib.closing(_read_for_ever(source, fps, stop)) as items:
            for item in items:
                with contextlib.suppress(RuntimeError):  # the loop has closed
                    loop.call_soon_threadsafe(post, item)

    threading.Thread(target=read, name="antiphon-camera", daemon=True).start()
    try:
        while await has_news.wait():
            item = news.pop(0)
            if not news:
                has_news.clear()
            if isinstance(item, SourceFailed) and not has_worked:
                raise item
            has_worked = True
            yield item
    finally:
        stop.set()


def _read_for_ever(
    source: str, fps: float, stop: threading.Event
) -> Generator[Frame | SourceFailed]:
    import av

    from antiphon_client.internal.files import frame_as_jpeg

    began = due = time.monotonic()
    while not stop.is_set():
        cause = "the stream has ended"
        try:
            with _open(source) as camera:
                # Every frame is decoded, or the stream would back up; few are converted.
                for frame in camera.decode(video=0) if camera.streams.video else ():
                    if stop.is_set():
                        return
                    if (now := time.monotonic()) >= due:
                        due = max(due + 1 / fps, now + 0.5 / fps)
                        yield Frame(round((now - began) * 1000), frame_as_jpeg(frame))
        except av.ExitError:
            cause = f"nothing came for {_SILENCE_SECONDS:.0f} seconds"
        except (av.FFmpegError, OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
        kind = "webcam " if _is_webcam(source) else ""
        yield SourceFailed(f"Cannot read {kind}{shown(source)}: {cause}.")
        stop.wait(_RETRY_SECONDS)


def _is_webcam(source: str) -> bool:
    return source.isdigit() or source.startswith(("/dev/video", "video="))


def _open(source: str) -> "av.container.InputContainer":
    import av

    if not _is_webcam(source):
        options = {"rtsp_transport": "tcp"} if source.startswith("rtsp") else {}
        return av.open(source, "r", options=options, timeout=_SILENCE_SECONDS)
    kind = _WEBCAMS.get(sys.platform, "v4l2")
    name = f"/dev/video{source}" if kind == "v4l2" and source.isdigit() else source
    options = {"framerate": "30"} if kind == "avfoundation" else {}  # its default fits few cameras
    return av.open(name, "r", format=kind, options=options, timeout=_SILENCE_SECONDS)
