"""Tells a sound file by its first bytes. Each test is strict enough that samples never pass it."""

import re
import struct
from dataclasses import dataclass

from antiphon_protocol.audio import AudioFormat

MAGIC_BYTES, HEAD_BYTES = 64, 16_384  # enough for a signature, and for a header or several frames

_MAGIC = {
    "a WebM file": rb"\x1a\x45\xdf\xa3.{1,48}webm",
    "a Matroska file": rb"\x1a\x45\xdf\xa3.{1,48}matroska",
    "an Ogg file": rb"OggS\x00\x02\x00{8}",
    "an MP4 file": rb"\x00\x00\x00.[fs]typ[ -~]{4}|\x00\x00..moof\x00\x00\x00\x10mfhd",
    "a FLAC file": rb"fLaC[\x00\x80]\x00\x00\x22",
    "an MP3 or other file with an ID3 tag": (
        rb"ID3[\x02-\x04]\x00[\x00\x10\x40\x80][\x00-\x7f]{4}(?:[A-Z]{2}[A-Z0-9]|\x00{3})"
    ),
    "an AIFF file": rb"FORM....AIF[FC]",
    "a CAF file": rb"caff\x00\x01\x00\x00desc",
    "an AMR file": rb"#!AMR(?:-WB)?\n",
    "a Wave64 file": rb"riff\x2e\x91\xcf\x11\xa5\xd6",
    "an AVI file": rb"RIFF....AVI LIST",
    "a WMA file": rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",
}
_ANY_MAGIC = re.compile(b"|".join(b"(%s)" % each for each in _MAGIC.values()), re.DOTALL)
_WAV = re.compile(rb"(?:RIFF|RF64)....WAVE", re.DOTALL)
_WAV_CODECS = {1: "PCM", 3: "float", 6: "A-law", 7: "mu-law"}
_WAV_TAGS = {"audio/pcm": 1, "audio/pcm_f32le": 3, "audio/pcma": 6, "audio/pcmu": 7}
_EXTENSIBLE = 0xFFFE
_RATE_TOLERANCE = 1.25  # speech that is this much too fast or too slow is still understood

_MP3_RATES = (44_100, 48_000, 32_000)
_MPEG1_KBPS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_KBPS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_FEWEST_FRAMES, _MOST_FRAMES = 6, 48
_ENCODER = re.compile(rb"LAME\d|Lav[cf]\d\d|(?:Xing|Info)\x00\x00\x00")


@dataclass(frozen=True)
class File:
    name: str  # with its article
    is_frame: bool = False  # it has no header, and was told by its frames
    is_uncompressed: bool = False
    size: int | None = None


def identify(head: bytes, format: AudioFormat) -> File | None:
    """Returns the file that begins so, unless it can be heard as `format`.

    Raises `EOFError` if it takes more bytes to tell.
    """
    if magic := _ANY_MAGIC.match(head):
        return File(list(_MAGIC)[(magic.lastindex or 1) - 1])
    if _WAV.match(head):
        return _wav(head, format)
    if head.startswith(b"\xff") and (file := _frames(head)):
        return file
    if len(head) < MAGIC_BYTES:
        raise EOFError
    return None


def _read(layout: str, head: bytes, at: int) -> tuple[int, ...]:
    if at + struct.calcsize(layout) > len(head):
        raise EOFError
    return struct.unpack_from(layout, head, at)


def _wav(head: bytes, format: AudioFormat) -> File | None:
    """A WAV file of the session's own samples is heard well: its header is only a click."""
    if (at := head.find(b"fmt ")) < 0:
        raise EOFError
    tag, channels, rate, bits = _read("<HHI6xH", head, at + 8)
    if tag == _EXTENSIBLE:
        (tag,) = _read("<H", head, at + 32)
    is_near = 1 / _RATE_TOLERANCE <= rate / format.hertz <= _RATE_TOLERANCE
    if is_near and (tag, channels, bits) == (_WAV_TAGS[format.type], 1, 8 * format.width):
        return None
    codec = f"{bits}-bit {_WAV_CODECS[tag]}" if tag in _WAV_CODECS else "compressed sound"
    layout = "mono" if channels == 1 else f"{channels} channels"
    (size,) = _read("<I", head, 4)
    is_sized = 44 < size < 0x7FFF_0000  # a header that is written first has a placeholder
    name = f"a WAV file ({codec}, {layout}, {rate} Hz)"
    return File(name, is_uncompressed=True, size=size + 8 if is_sized else None)


def _frames(head: bytes) -> File | None:
    """Follows MP3 or ADTS frames, each of which says where the next begins."""
    at, stream, frames = 0, None, set()
    for count in range(1, _MOST_FRAMES + 1):
        frame = _frame(*_read("6B", head, at))
        if frame is None or frame[1] != (stream := stream or frame[1]):
            return None
        name, _, size = frame
        frames.add(head[at : (at := at + size)])
        # A steady tone may repeat what looks like a header, but has few values and no encoder.
        is_varied = len(frames) >= _FEWEST_FRAMES and len(set(head[:at])) > 160
        if is_varied or (count > 1 and _ENCODER.search(head, 0, at)):
            return File(name, is_frame=True)
    return None


def _frame(*header: int) -> tuple[str, tuple[int, int], int] | None:
    """Returns a frame's kind, the fields that its whole stream shares, and its size."""
    sync, kind, coding, *rest = header
    if sync != 0xFF:
        return None
    if kind & 0xF6 == 0xF0:
        size = (rest[0] & 3) << 11 | rest[1] << 3 | rest[2] >> 5
        is_valid = coding >> 2 & 15 < 13 and size > 7
        return ("an AAC file", (kind, coding), size) if is_valid else None
    version, bit_rate, rate = kind >> 3 & 3, coding >> 4, coding >> 2 & 3
    if kind & 0xE6 != 0xE2 or version == 1 or bit_rate in (0, 15) or rate == 3:
        return None
    # MPEG-2 halves both the rate and the samples in a frame; MPEG-2.5 halves the rate again.
    kbps = (_MPEG1_KBPS if version == 3 else _MPEG2_KBPS)[bit_rate - 1]
    size = (288_000 if version == 0 else 144_000) * kbps // _MP3_RATES[rate] + (coding >> 1 & 1)
    return "an MP3 file", (kind, rate), size
