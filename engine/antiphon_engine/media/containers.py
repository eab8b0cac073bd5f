"""Reads and writes media containers that exist only as bytes, such as a streamed MP4."""

import io
from collections.abc import Iterator
from fractions import Fraction

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from antiphon_engine.util import Pixels
from antiphon_protocol import limits, link

_MUXER = {"movflags": "frag_every_frame+empty_moov+default_base_moof", "flush_packets": "1"}
_ENCODER = {"preset": "ultrafast", "tune": "zerolatency", "bf": "0"}


def open_inline(data: bytes, formats: str) -> av.container.InputContainer:
    # Other formats, such as playlists, would open files and URLs.
    allowed = {"format_whitelist": formats, "protocol_whitelist": "none"}
    return av.open(io.BytesIO(data), "r", container_options=allowed, metadata_errors="ignore")


class UnseekableFile:
    """This file cannot seek, so a muxer never goes back to what has been sent."""

    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._written.append(data)
        return len(data)

    def drain(self) -> bytes:
        written, self._written = self._written, []
        return b"".join(written)


class Mp4Stream:
    """This writes fragmented MP4 of H.264, which plays while it is being written."""

    def __init__(self, size: tuple[int, int], fps: float, *, lossless: bool) -> None:
        self._sink = UnseekableFile()
        self._file = av.open(self._sink, "w", "mp4", _MUXER)
        options = _ENCODER | {"crf": "0" if lossless else "18"}
        stream = self._file.add_stream("libx264", Fraction(fps).limit_denominator(1001), options)
        assert isinstance(stream, av.VideoStream)
        (stream.width, stream.height), stream.pix_fmt = size, "yuv420p"
        # Left unsaid, a player guesses the colour matrix from the picture's size.
        stream.codec_context.colorspace = Colorspace.ITU709
        stream.codec_context.color_range = ColorRange.MPEG
        self._stream, self._frames = stream, 0
        self._reformatter = VideoReformatter()  # a frame's own would be set up anew each time

    def add(self, chunk: Pixels) -> bytes:
        """Encodes frames. The muxer keeps the last until it has the next, or the stream ends."""
        stream = self._stream
        for pixels in chunk:
            frame = self._reformatter.reformat(
                av.VideoFrame.from_ndarray(pixels, "rgb24"),
                stream.width,
                stream.height,
                "yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
                threads=1,
            )
            frame.pts, self._frames = self._frames, self._frames + 1
            self._file.mux(stream.encode(frame))
        return self._sink.drain()

    def end(self) -> bytes:
        if self._frames:
            self._file.mux(self._stream.encode(None))
        self._file.close()
        return self._sink.drain()


def parts(session: str, job: int, data: bytes, size: str = "") -> Iterator[link.FilePart]:
    for start in range(0, len(data) or 1, limits.FILE_PART_BYTES):
        end = start + limits.FILE_PART_BYTES
        yield link.FilePart(session, job, last=end >= len(data), size=size, data=data[start:end])
