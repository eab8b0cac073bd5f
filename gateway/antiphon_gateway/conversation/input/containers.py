"""Refuses a sound file that is sent where bare samples belong, since it would be heard as noise."""

import dataclasses
import math

import msgspec

from antiphon_gateway.conversation.input import events
from antiphon_gateway.conversation.input.signatures import HEAD_BYTES, MAGIC_BYTES, File, identify
from antiphon_gateway.parsing import checked
from antiphon_protocol import client_events as client
from antiphon_protocol import items
from antiphon_protocol.audio import AudioFormat, Encoding
from antiphon_protocol.errors import ErrorCode, RequestError

_LONG_HEADS = 4  # that are followed at once, which bounds the work of one append
_RECOVERY_SECONDS = 2.0  # of samples in a row, after which a refused file is taken to have ended
_FEWEST_SAMPLES = 32
# The top bytes of samples that are well below full scale, and the share of sound that has them.
# Compressed data is spread over all values, so it falls far short of that share.
_QUIET: dict[Encoding, tuple[bytes, float]] = {
    "audio/pcm": (bytes(each for each in range(256) if not 0x20 <= each < 0xE0), 0.6),
    "audio/pcmu": (bytes(each for each in range(256) if each & 0x7F >= 0x20), 0.9),
    "audio/pcma": (bytes(each for each in range(256) if (each ^ 0x55) & 0x7F < 0x60), 0.9),
    "audio/pcm_f32le": (bytes(each for each in range(256) if each & 0x7F < 0x3F), 0.8),
}


class ContainerFilter:
    """A file may begin at any append. It gets one error, and the rest of it is dropped."""

    def __init__(self) -> None:
        self._format = AudioFormat()
        self._passed = 0  # bytes, which may end in mid-sample when a file is found
        self._must_align = False  # the last append was dropped, so the next begins a sample
        self._reset()

    def screen(self, event: events.Input, format: AudioFormat) -> events.Input:
        """Returns the event less any audio that is part of a file, or raises that file's error."""
        match event:
            case client.AudioAppend():
                return msgspec.structs.replace(event, audio=self._samples(event.audio, format))
            case events.FormattedAudio():
                samples = self._samples(event.data, event.format(format))
                return dataclasses.replace(event, data=samples)
            case client.AudioCommit() | client.AudioClear() | events.EndTurn():
                self._must_align |= self._refused is not None
                self._reset()
            case client.ItemCreate():
                _check_item(event.item, "item", format)
            case client.ResponseCreate() if event.response:
                for at, item in enumerate(event.response.input or ()):
                    _check_item(item, f"response.input[{at}]", format)
        return event

    def _reset(self) -> None:
        self._heads: list[bytes] = []  # what has come since each append that may begin a file
        self._refused: File | None = None
        self._bytes_left = 0.0  # of a refused WAV file, whose samples look like any others
        self._sound_seconds = 0.0

    def _samples(self, data: bytes, format: AudioFormat) -> bytes:
        if not checked(data, "audio"):
            return data
        if format != self._format:
            self._format, self._passed = format, 0
            self._reset()
        self._look_for_file(data)
        if self._refused and self._is_of_file(data, self._refused):
            self._must_align = True
            return b""
        if self._must_align:  # an odd byte of a file would shift every later sample
            data, self._must_align = bytes(-self._passed % format.width) + data, False
        self._passed += len(data)
        return data

    def _look_for_file(self, data: bytes) -> None:
        short, long = [], []
        for earlier in (*self._heads, b""):
            head = earlier + data[: HEAD_BYTES - len(earlier)]
            try:
                file = identify(head, self._format)
            except EOFError:
                if len(head) < MAGIC_BYTES:
                    short.append(head)
                elif len(head) < HEAD_BYTES:
                    long.append(head)
                continue
            # Any frame of a refused MP3 file looks like the start of another.
            if file and not (file.is_frame and self._refused):
                self._reset()
                self._refused, self._must_align = file, True
                if file.is_uncompressed:
                    self._bytes_left = (file.size or math.inf) - len(earlier) - len(data)
                raise _error(file, self._format, "audio")
        self._heads = long[:_LONG_HEADS] + short

    def _is_of_file(self, data: bytes, file: File) -> bool:
        if self._bytes_left > 0:
            self._bytes_left -= len(data)
            return True
        if file.is_uncompressed:
            self._refused = None
            return False
        if len(data) < _FEWEST_SAMPLES * self._format.width:
            return self._must_align  # too short to judge, so it goes with the one before
        # A file's tables may pass for sound, so samples may go on from them or begin afresh.
        # The top bytes of samples are those with the fewest values.
        width, (quiet, share) = self._format.width, _QUIET[self._format.type]
        following, afresh = (data[at + width - 1 :: width] for at in (-self._passed % width, 0))
        is_afresh = len(set(afresh)) < len(set(following)) - 1
        tops = afresh if is_afresh else following
        if len(tops.translate(None, quiet)) > (1 - share) * len(tops):
            self._sound_seconds = 0.0
            return True
        self._must_align |= is_afresh
        if any(data):  # zeros do not show where a sample begins
            self._sound_seconds += self._format.seconds(len(data))
        if self._sound_seconds >= _RECOVERY_SECONDS:
            self._refused = None
        return False


def _check_item(item: object, path: str, format: AudioFormat) -> None:
    for at, part in enumerate(item.content if isinstance(item, items.Message) else ()):
        # Audio that comes with its transcript is never listened to.
        if isinstance(part, items.InputAudio) and part.audio and part.transcript is None:
            try:
                file = identify(part.audio[:HEAD_BYTES], format)
            except EOFError:
                continue
            if file:
                raise _error(file, format, f"{path}.content[{at}].audio")


def _error(file: File, format: AudioFormat, param: str) -> RequestError:
    message = (
        f"{param}: This is {file.name}, and the session takes bare mono samples, as {format.type} "
        f"at {format.hertz} Hz. Decode it first, or upload it to /v1/audio/transcriptions."
    )
    return RequestError(ErrorCode.INVALID_MEDIA, message, param)
