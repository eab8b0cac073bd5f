"""Makes the lines of one call's record from what its conversation does."""

import time
from collections import deque
from dataclasses import dataclass

import msgspec

from antiphon_gateway.conversation.conversation import Conversation
from antiphon_gateway.conversation.state.history import Entry
from antiphon_gateway.conversation.state.outbox import Measure, Output
from antiphon_gateway.conversation.state.settings import voice_of
from antiphon_gateway.runtime import record_format as record
from antiphon_gateway.runtime.record_writer import RecordFile, RecordWriter
from antiphon_protocol import items
from antiphon_protocol import server_events as server
from antiphon_protocol.audio import AudioFormat

_NOT_STAGES = ("stall", "unchanged", "superseded")
_MOST_WAITING = 64  # lines, behind a message that is still being said
_SOUND_SECONDS = 1.0  # in a line


@dataclass
class _Said:
    """A message waits to be written until it is known how much of it was heard."""

    at: float
    entry: Entry


class Recorder:
    def __init__(
        self, writer: RecordWriter, header: record.Header, conversation: Conversation
    ) -> None:
        self._writer, self._file, self._conversation = writer, RecordFile(header), conversation
        self._waiting = deque[record.Line | _Said]()
        self._settings: record.Settings | None = None
        self._waits: dict[str, int] = {}
        self._formats: dict[str, AudioFormat] = {}  # of the responses under way
        self._sounds: dict[items.Role, record.Audio] = {}
        self.has_begun = False  # a peer that never connects leaves no record
        if writer.keeps_sound:
            conversation.on_audio = lambda data, format: self._add_sound("user", format, data)

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def see(self, outputs: list[Output], measures: list[tuple[Measure, float]]) -> None:
        for name, seconds in measures:
            if name not in _NOT_STAGES:
                self._waits.setdefault(name, round(1000 * seconds))
        for output in outputs:
            if line := self._line(output):
                self._waiting.append(line)

    def restored(self) -> None:
        self._waiting.append(record.Restored(self._at))

    def write(self, *, is_last: bool = False) -> None:
        """Writes the lines that are ready, in order."""
        waiting, now = self._waiting, time.monotonic()
        while waiting and self.has_begun:
            if isinstance(line := waiting[0], _Said):
                if is_last and line.entry.playback:
                    line.entry.playback.interrupt(now)
                if not (is_last or len(waiting) > _MOST_WAITING or self._is_over(line.entry, now)):
                    return
                line = _message(line)
            waiting.popleft()
            self._writer.add(self._file, line)

    def end(self, reason: str) -> None:
        for sound in self._sounds.values():
            self._writer.add(self._file, sound)
        self._waiting.append(record.End(self._at, reason))
        self.write(is_last=True)
        self._conversation.on_audio = None

    @property
    def _at(self) -> float:
        return round(time.time() - self._file.header.started_at.timestamp(), 3)

    def _is_over(self, entry: Entry, now: float) -> bool:
        if not (entry.is_final and entry.playback):
            return entry.is_final
        # It does not wait past the user's next turn, or a kill could lose more than one.
        later = (each.entry for each in self._waiting if isinstance(each, _Said))
        return now >= entry.playback.runs_dry or any(each.role == "user" for each in later)

    def _line(self, output: Output) -> record.Line | _Said | None:
        match output:
            case server.AudioDelta() if self._writer.keeps_sound:
                self._add_sound("assistant", self._formats[output.response_id], output.delta)
            case server.SessionCreated() | server.SessionUpdated():
                return self._new_settings()
            case server.ItemAdded(item=items.Message(id=str(item_id)) as item):
                return _Said(self._at, self._conversation.entry(item_id) or Entry(item_id, item))
            case server.ItemTruncated() if entry := self._conversation.entry(output.item_id):
                if not any(isinstance(e, _Said) and e.entry is entry for e in self._waiting):
                    return record.Truncated(self._at, entry.id, entry.text)
            case server.ItemDone(item=items.FunctionCall() as call):
                return record.ToolCall(self._at, call.call_id or "", call.name, call.arguments)
            case server.ItemDone(item=items.FunctionCallOutput() as result):
                return record.ToolOutput(self._at, result.call_id, result.output)
            case server.OutputItemAdded(item=items.McpCall(id=str(item_id)) as used):
                entry = self._conversation.entry(item_id)
                arguments = entry.use.arguments if entry and entry.use else ""
                return record.ToolCall(self._at, item_id, used.name, arguments, used.server_label)
            case server.OutputItemDone(item=items.McpCall(id=str(item_id)) as used):
                text = used.error.message if used.error else used.output or ""
                return record.ToolOutput(self._at, item_id, text, failed=bool(used.error))
            case server.ResponseCreated(response=begun) if begun.audio:
                self._formats[begun.id] = begun.audio["output"]["format"]
            case server.ResponseDone():
                return self._response(output.response)
        return None

    def _new_settings(self) -> record.Settings | None:
        now, before = self._conversation.settings, self._settings
        prompt, metadata = msgspec.to_builtins(now.prompt), now.metadata or {}
        self._settings = record.Settings(
            0, now.instructions, now.tools, voice_of(now), prompt, metadata
        )
        return (
            None
            if self._settings == before
            else msgspec.structs.replace(self._settings, at=self._at)
        )

    def _response(self, done: items.Response) -> record.Response:
        assert done.usage
        self._formats.pop(done.id, None)
        self._write_sound("assistant")
        waits, self._waits = self._waits, {}
        apart = [] if done.conversation_id else done.output
        text = " ".join(Entry("", item).text for item in apart) or None
        tokens = done.usage.input_tokens, done.usage.output_tokens
        return record.Response(self._at, done.id, done.status, *tokens, waits, done.metadata, text)

    def _add_sound(self, role: items.Role, format: AudioFormat, data: bytes) -> None:
        if role in self._sounds and self._sounds[role].format != format:
            self._write_sound(role)
        if self.has_begun:
            sound = self._sounds.setdefault(role, record.Audio(self._at, role, format, b""))
            sound.data += data
            if format.seconds(len(sound.data)) >= _SOUND_SECONDS:
                self._write_sound(role)

    def _write_sound(self, role: items.Role) -> None:
        if sound := self._sounds.pop(role, None):
            self._writer.add(self._file, sound)


def _message(said: _Said) -> record.Message:
    entry = said.entry
    assert isinstance(entry.item, items.Message)
    parts = entry.item.content
    spoken = bool(entry.playback) or any(isinstance(part, items.InputAudio) for part in parts)
    whole = Entry("", entry.item).text  # with no playback to cut it, and no words for silence
    text = entry.text if entry.playback else whole
    pictures = sum(isinstance(part, items.InputImage) for part in parts)
    cut = whole if entry.was_cut else None
    return record.Message(said.at, entry.id, entry.role, text, spoken, cut, pictures)
