"""Records from the default microphone, and plays on the default speaker."""

import asyncio
import threading
from collections.abc import AsyncIterator, Generator
from typing import Any

import miniaudio

from antiphon_client.internal.files import BYTES_A_SECOND, RATE
from antiphon_protocol.errors import CommandError


def _open(kind: Any) -> Any:
    """Raises `miniaudio.MiniaudioError` if there is no such device."""
    # The library's last resort is a device that is always silent.
    real = [backend for backend in miniaudio.Backend if backend.name not in ("NULL", "CUSTOM")]
    return kind(nchannels=1, sample_rate=RATE, buffersize_msec=20, backends=real)


async def microphone() -> AsyncIterator[bytes]:
    loop = asyncio.get_running_loop()
    pieces: asyncio.Queue[bytes] = asyncio.Queue()

    def capture() -> Generator[None, bytes]:
        while True:
            loop.call_soon_threadsafe(pieces.put_nowait, bytes((yield)))

    try:
        device = _open(miniaudio.CaptureDevice)
    except miniaudio.MiniaudioError:
        raise CommandError("There is no microphone; give --audio FILE or --text TEXT.") from None
    with device:
        next(callback := capture())
        device.start(callback)
        while True:
            yield await pieces.get()


class Speaker:
    def __init__(self) -> None:
        self._device = _open(miniaudio.PlaybackDevice)
        self._lock = threading.Lock()
        self._queued = bytearray()
        next(callback := self._feed())
        self._device.start(callback)

    @property
    def seconds_left(self) -> float:
        return len(self._queued) / BYTES_A_SECOND

    def play(self, pcm: bytes) -> None:
        with self._lock:
            self._queued += pcm

    def stop(self) -> int:
        """Drops what has not been played, and returns its size."""
        with self._lock:
            dropped, self._queued = len(self._queued), bytearray()
        return dropped

    def close(self) -> None:
        self._device.close()

    def _feed(self) -> Generator[bytes, int]:
        frames = yield b""
        while True:
            with self._lock:
                piece = bytes(self._queued[: 2 * frames])
                del self._queued[: 2 * frames]
            frames = yield piece.ljust(2 * frames, b"\0")


def open_speaker() -> Speaker | None:
    try:
        return Speaker()
    except miniaudio.MiniaudioError:
        return None
