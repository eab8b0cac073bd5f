"""Media files that exist only as bytes: a client's on their way in, and ours on their way out."""

import io
from collections.abc import Iterator

import av

from antiphon_protocol import limits, link


def open_inline(data: bytes, formats: str) -> av.container.InputContainer:
    # Other formats, such as playlists, would open files and URLs.
    allowed = {"format_whitelist": formats, "protocol_whitelist": "none"}
    return av.open(io.BytesIO(data), "r", container_options=allowed, metadata_errors="ignore")


class UnseekableFile:
    """A file that cannot seek, so a muxer never goes back to what has been sent."""

    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._written.append(data)
        return len(data)

    def drain(self) -> bytes:
        written, self._written = self._written, []
        return b"".join(written)


def parts(session: str, job: int, data: bytes, size: str = "") -> Iterator[link.FilePart]:
    for start in range(0, len(data) or 1, limits.FILE_PART_BYTES):
        end = start + limits.FILE_PART_BYTES
        yield link.FilePart(session, job, last=end >= len(data), size=size, data=data[start:end])
