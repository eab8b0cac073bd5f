"""Appends to calls' records on a thread, so that no disk can hold up a call or end it."""

import logging
import math
import os
import queue
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from antiphon_gateway.runtime.record_format import Audio, End, Gap, Header, Line, private
from antiphon_protocol import limits
from antiphon_protocol.errors import CommandError

_log = logging.getLogger(__name__)
_COMPLAINT_SECONDS = 60
_CLOSE_SECONDS = 5
_GAP = msgspec.json.encode(Gap()) + b"\n"


@dataclass
class RecordFile:
    header: Header
    size: int = 0
    sound_size: int = 0
    dropped_line: bool = False  # before it was queued; only the loop touches this
    failed: bool = False  # in its last write; only the thread touches this


class RecordWriter:
    def __init__(self, folder: str, *, keeps_sound: bool) -> None:
        self._folder, self.keeps_sound = Path(folder).expanduser(), keeps_sound
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._folder).close()
        except OSError as error:
            raise CommandError(f"Cannot write records in {folder}: {error.strerror}.") from None
        self._queue = queue.SimpleQueue[tuple[RecordFile, bytes] | None]()
        # The loop adds to the first of each pair and the thread to the second, so neither locks.
        self._queued_bytes = self._written_bytes = 0
        self._dropped_lines = self._failed_lines = 0
        self._complained_at = -math.inf
        self._thread = threading.Thread(target=self._run, name="records", daemon=True)
        self._thread.start()

    @property
    def lost_lines(self) -> int:
        return self._dropped_lines + self._failed_lines

    def add(self, file: RecordFile, line: Line) -> None:
        data = msgspec.json.encode(line) + b"\n"
        if isinstance(line, Audio):
            file.sound_size += len(data)
            if file.sound_size > limits.RECORD_SOUND_BYTES:
                self._dropped_lines += 1
                return
        else:
            file.size += len(data)
        # Sound has only half the room, so that it never crowds out words.
        room = limits.UNWRITTEN_RECORD_BYTES // (2 if isinstance(line, Audio) else 1)
        is_too_long = file.size > limits.RECORD_BYTES and not isinstance(line, End)
        if is_too_long or self._queued_bytes - self._written_bytes > room:
            file.dropped_line = True
            self._dropped_lines += 1
            return
        data, file.dropped_line = _GAP * file.dropped_line + data, False
        self._queued_bytes += len(data)
        self._queue.put((file, data))

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(_CLOSE_SECONDS)

    def _run(self) -> None:
        while work := self._queue.get():
            file, data = work
            try:
                self._append(file.header, _GAP * file.failed + data)
                file.failed = False
            except OSError as error:
                file.failed = True
                self._failed_lines += 1
                if time.monotonic() > self._complained_at + _COMPLAINT_SECONDS:
                    self._complained_at = time.monotonic()
                    _log.error("Cannot write records in %s: %s", self._folder, error.strerror)
            self._written_bytes += len(data)

    def _append(self, header: Header, data: bytes) -> None:
        """Opens the file each time, so that it may be moved or deleted while its call goes on."""
        first = msgspec.json.encode(header) + b"\n"
        with open(self._folder / header.file_name, "a+b", opener=private) as file:
            if file.seek(0, os.SEEK_END) < len(first):  # it is new, or even its header was cut
                file.truncate(0)
                file.write(first)
            else:
                file.seek(-1, os.SEEK_END)
                file.write(b"" if file.read(1) == b"\n" else b"\n")
            file.write(data)
