"""The client's own changes to the history: adding, reading, deleting and truncating items."""

from collections.abc import Sequence

from antiphon_gateway.conversation.input.events import Played
from antiphon_gateway.conversation.mcp.calls import Calls
from antiphon_gateway.conversation.state.history import Entry, History
from antiphon_gateway.conversation.state.outbox import Outbox, PlaybackNoted
from antiphon_protocol import client_events as client
from antiphon_protocol import server_events as server
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.items import McpApprovalResponse


class Editor:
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
        """`replies` are the ids of recent responses' first items, which may have no sound yet."""
        item_id = event.item_id or next(reversed(replies), "")
        entry = self._history.get(item_id)
        if entry is None and item_id not in replies:
            message = f"item_id: There is no reply {item_id!r}."
            raise RequestError(ErrorCode.PLAYBACK_NOT_FOUND, message, "item_id")
        playback = entry.playback if entry else None
        heard_ms = playback.acknowledge(event.ms) if playback else 0
        sent_ms = round(playback.length_ms) if playback else 0
        self._out.emit(PlaybackNoted(item_id, heard_ms, sent_ms))
