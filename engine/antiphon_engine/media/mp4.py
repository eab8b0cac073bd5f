"""One fragmented MP4 stream of H.264, which plays while it is being written."""

from fractions import Fraction

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from antiphon_engine.media.containers import UnseekableFile
from antiphon_engine.util import Pixels

_MUXER = {"movflags": "frag_every_frame+empty_moov+default_base_moof", "flush_packets": "1"}
_ENCODER = {"preset": "ultrafast", "tune": "zerolatency", "bf": "0"}


class Mp4Stream:
    def __init__(self, size: tuple[int, int], fps: float, *, lossless: bool) -> None:
        self._spout = UnseekableFile()
        self._file = av.open(self._spout, "w", "mp4", _MUXER)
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
        """The muxer keeps the last frame until it has the next, or the stream ends."""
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
        return self._spout.drain()

    def end(self) -> bytes:
        if self._frames:
            self._file.mux(self._stream.encode(None))
        self._file.close()
        return self._spout.drain()
