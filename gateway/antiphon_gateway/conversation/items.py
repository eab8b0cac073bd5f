"""Carries out a client's commands on items, once the engine has read any media in them."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec import UNSET

from antiphon_gateway.conversation.input.events import EventQueue, InputVideo, Played
from antiphon_gateway.conversation.input.media import Media
from antiphon_gateway.conversation.mcp.calls import Calls
from antiphon_gateway.conversation.state.engine_requests import require_sight
from antiphon_gateway.conversation.state.history import Entry, History, size_of
from antiphon_gateway.conversation.state.outbox import Outbox, PlaybackNoted
from antiphon_gateway.parsing import checked, inline_bytes
from antiphon_protocol import client_events as client
from antiphon_protocol import items, limits, link
from antiphon_protocol import server_events as server
from antiphon_protocol.audio import AudioFormat
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.ids import new_id
from antiphon_protocol.items import McpApprovalResponse

_PARTS = {
    "system": (items.InputText,),
    "user": (items.InputText, items.InputAudio, items.InputImage),
    "assistant": (items.OutputText, items.OutputAudio),
}


class ItemReader:
    def __init__(self, queue: EventQueue, history: History, media: Media) -> None:
        self._queue, self._history, self._media = queue, history, media

    def take(
        self,
        given: dict[str, items.Item | items.ItemReference],
        then: Callable[[list[Entry]], None],
        *,
        sees: bool,
        format: AudioFormat,
    ) -> None:
        """Makes entries of the items, each given under its path in the event, and calls `then`."""
        messages = {path: each for path, each in given.items() if isinstance(each, items.Message)}
        parts = {
            f"{path}.content[{index}]": part
            for path, message in messages.items()
            for index, part in enumerate(message.content)
        }
        # Nothing goes to the engine until every part has been found readable here.
        for path, message in messages.items():
            _check(message, path, sees)
        pictures = {
            path: inline_bytes(part.image_url or "", f"{path}.image_url")
            for path, part in parts.items()
            if isinstance(part, items.InputImage)
        }
        _check_totals(0, len(pictures), limits.PICTURES)
        sent = {}
        for path, data in pictures.items():
            kind: link.Shown = "video" if isinstance(parts[path], InputVideo) else "picture"
            sent[path] = self._media.show(data, kind, f"{path}.image_url", None)
        for path, part in parts.items():
            if isinstance(part, items.InputAudio) and part.audio and part.transcript is None:
                sent[path] = self._media.transcribe(part.audio, format, f"{path}.audio")

        def finish() -> None:
            results = self._media.results()
            read = {path: results[key] for path, key in sent.items()}
            entries: list[Entry] = []
            for path, item in given.items():
                entries.append(self._entry(item, path, read, entries))
            size, shown = sum(e.size for e in entries), sum(len(e.shown) for e in entries)
            _check_totals(size, shown, limits.PICTURES + 1)  # an item's, and its frame
            then(entries)

        if sent or self._queue.engine_is_behind:
            # The engine reports a later turn after the pictures, so the item still comes first.
            self._queue.after_engine(finish, lets_sound_by=bool(pictures))
        else:
            finish()

    def _entry(
        self,
        item: items.Item | items.ItemReference,
        path: str,
        read: dict[str, link.MediaRead],
        earlier: Sequence[Entry],
    ) -> Entry:
        if isinstance(item, items.ItemReference):
            return self._history.find(item.id, ErrorCode.UNKNOWN_REFERENCE, f"{path}.id")
        item = msgspec.structs.replace(item, status="completed", object="realtime.item")
        entry = Entry(item.id or new_id("item"), item)
        match item:
            case items.FunctionCall():
                item.call_id = item.call_id or new_id("call")
                entry.use = link.ToolUse(item.call_id, item.name, item.arguments, None)
            case items.FunctionCallOutput():
                uses = (e.use for run in (earlier, self._history.entries) for e in reversed(run))
                if not (use := next((u for u in uses if u and u.id == item.call_id), None)):
                    message = f"{path}.call_id: There is no call {item.call_id!r}."
                    raise RequestError(ErrorCode.UNKNOWN_CALL, message, f"{path}.call_id")
                entry.use = msgspec.structs.replace(use, output=item.output)
            case items.McpApprovalResponse() if path == "item":
                pass
            case items.Message():
                item.content = list(item.content)
                for index, part in enumerate(item.content):
                    result = read.get(f"{path}.content[{index}]")
                    if isinstance(part, items.InputImage) and result:
                        item.content[index] = items.InputImage(detail=part.detail or UNSET)
                        entry.pictures.append(result.id)
                    elif isinstance(part, items.InputAudio):
                        words = result.text if result else part.transcript
                        item.content[index] = items.InputAudio(transcript=words)
                        entry.sounds[index] = result.sound if result else None
            case _:
                cause = "The only MCP item that a client makes is an approval, in the conversation."
                raise RequestError(ErrorCode.INVALID_VALUE, f"{path}.type: {cause}", f"{path}.type")
        return entry


def _check(item: items.Message, path: str, sees: bool) -> None:
    for index, part in enumerate(item.content):
        param = f"{path}.content[{index}]"
        if not isinstance(part, _PARTS[item.role]):
            allowed = " or ".join(str(kind.__struct_config__.tag) for kind in _PARTS[item.role])
            message = f"{param}.type: The role '{item.role}' takes {allowed}."
            raise RequestError(ErrorCode.INVALID_VALUE, message, f"{param}.type")
        if isinstance(part, items.InputImage):
            require_sight(sees, param)
            if part.image_url is UNSET:
                message = f"{param}.image_url: This field is required."
                raise RequestError(ErrorCode.MISSING_PARAMETER, message, f"{param}.image_url")
        if isinstance(part, items.InputAudio) and part.audio:
            checked(part.audio, f"{param}.audio")
    if (size := size_of(item)) > limits.TEXT_CHARS:
        message = f"{path}.content: It has {size} characters, and the limit is {limits.TEXT_CHARS}."
        raise RequestError(ErrorCode.TOO_LARGE, message, f"{path}.content")


def _check_totals(size: int, pictures: int, most_pictures: int) -> None:
    if size > limits.HISTORY_CHARS or pictures > most_pictures:
        limit = f"{limits.HISTORY_CHARS} characters and {limits.PICTURES} pictures"
        message = f"response.input: The limit is {limit}."
        raise RequestError(ErrorCode.TOO_LARGE, message, "response.input")


class ItemCommands:
    def __init__(self, out: Outbox, history: History, mcp: Calls) -> None:
        self._out, self._history, self._mcp = out, history, mcp

    def add(self, entry: Entry, previous_id: str | None) -> None:
        history, index = self._history, None
        history.check_room()
        if history.get(entry.id):
            message = f"item.id: There is already an item {entry.id!r}."
            raise RequestError(ErrorCode.DUPLICATE_ITEM, message, "item.id")
        if previous_id == "root":
            index = 0
        elif previous_id:
            code = ErrorCode.UNKNOWN_PREVIOUS_ITEM
            index = history.index(history.find(previous_id, code, "previous_item_id")) + 1
        answer = entry.item if isinstance(entry.item, McpApprovalResponse) else None
        call = answer and self._mcp.awaiting(answer)
        self._history.add(entry, index)
        self._history.announce(entry)
        if call and answer:
            self._mcp.decide(call, answer)

    def retrieve(self, event: client.ItemRetrieve) -> None:
        entry = self._history.find(event.item_id, ErrorCode.RETRIEVE_UNKNOWN_ITEM)
        self._out.emit(server.ItemRetrieved(entry.snapshot()))

    def delete(self, event: client.ItemDelete) -> None:
        entry = self._history.find(event.item_id, ErrorCode.DELETE_UNKNOWN_ITEM)
        self._history.delete(entry)
        self._out.emit(server.ItemDeleted(entry.id))

    def truncate(self, event: client.ItemTruncate) -> None:
        entry = self._history.find(event.item_id, ErrorCode.TRUNCATE_UNKNOWN_ITEM)
        if entry.playback is None:
            message = "item_id: Only the assistant's audio can be truncated."
            raise RequestError(ErrorCode.UNSUPPORTED_CONTENT, message, "item_id")
        self._out.emit(server.ItemTruncated(entry.id, entry.playback.truncate(event.audio_end_ms)))

    def played(self, event: Played, replies: Sequence[str]) -> None:
        """Notes how much has played. `replies` names recent items, which may have no sound yet."""
        item_id = event.item_id or next(reversed(replies), "")
        entry = self._history.get(item_id)
        if entry is None and item_id not in replies:
            message = f"item_id: There is no reply {item_id!r}."
            raise RequestError(ErrorCode.PLAYBACK_NOT_FOUND, message, "item_id")
        playback = entry.playback if entry else None
        heard_ms = playback.acknowledge(event.ms) if playback else 0
        sent_ms = round(playback.length_ms) if playback else 0
        self._out.emit(PlaybackNoted(item_id, heard_ms, sent_ms))
