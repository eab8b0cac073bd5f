"""Makes a JPEG a second of a peer's video.

It asks for a key frame each time, and decodes no other. So a track costs one frame a second,
whatever its rate.
"""

import asyncio
import io
from collections.abc import Callable

import av
from aiortc import RTCRtpCodecParameters, RTCRtpReceiver
from aiortc.codecs import is_keyframe
from aiortc.jitterbuffer import JitterFrame

from antiphon_protocol import limits

_FRAME_SECONDS = 1.0
_OFF_SECONDS = 5.0  # with no key frame, after which the camera is taken to be off
_LONGEST_SIDE = 1_024  # as the engine would scale it


class Camera:
    def __init__(self, receiver: RTCRtpReceiver, on_frame: Callable[[bytes | None], None]) -> None:
        self._receiver, self._on_frame = receiver, on_frame
        self._source: int | None = None
        self._key_frame: tuple[str, bytes] | None = None  # its codec, and its bytes
        self._has_frame = asyncio.Event()
        receiver._handle_encoded_frames = self._receive  # type: ignore[method-assign]

    async def run(self) -> None:
        is_on, quiet_seconds = False, 0.0
        while True:
            try:
                await asyncio.wait_for(self._has_frame.wait(), _FRAME_SECONDS)
            except TimeoutError:
                quiet_seconds += _FRAME_SECONDS
                if is_on and quiet_seconds >= _OFF_SECONDS:
                    is_on = False
                    self._on_frame(None)
            else:
                assert self._key_frame
                if jpeg := await asyncio.to_thread(_as_jpeg, *self._key_frame):
                    is_on, quiet_seconds = True, 0.0
                    self._on_frame(jpeg)
                await asyncio.sleep(_FRAME_SECONDS)
                self._has_frame.clear()
            if self._source is not None:
                await self._receiver._send_rtcp_pli(self._source)

    async def _receive(
        self,
        codec: RTCRtpCodecParameters,
        media_ssrc: int,
        encoded_frames: list[JitterFrame],
        pli_flag: bool,
    ) -> None:
        self._source = media_ssrc
        for frame in encoded_frames:
            if is_keyframe(codec, frame.data):
                self._key_frame = codec.name.lower(), frame.data
                self._has_frame.set()


def _as_jpeg(codec: str, data: bytes) -> bytes | None:
    decoder = av.CodecContext.create(codec, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.options, decoder.thread_count = {"max_pixels": str(limits.CLIP_PIXELS)}, 1
    try:
        frame, *_ = decoder.decode(av.Packet(data)) or decoder.decode(None)
        scale = min(1.0, _LONGEST_SIDE / max(frame.width, frame.height))
        width, height = (max(1, round(side * scale)) for side in (frame.width, frame.height))
        picture = frame.to_image(width=width, height=height)  # type: ignore[no-untyped-call]
    except (av.FFmpegError, ValueError):
        return None
    picture.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()
