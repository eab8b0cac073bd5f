"""The conversation's items in order."""

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass, field

import msgspec

from antiphon_gateway.conversation.outbox import Outbox
from antiphon_gateway.conversation.playback import Playback
from antiphon_protocol import limits, link
from antiphon_protocol.errors import ErrorCode, RequestError
from antiphon_protocol.items import (
    FunctionCall,
    FunctionCallOutput,
    InputImage,
    InputText,
    Item,
    McpListTools,
    McpRecord,
    Message,
    OutputAudio,
    OutputText,
    Part,
    Role,
)
from antiphon_protocol.server_events import ItemAdded, ItemDeleted, ItemDone


@dataclass(eq=False)
class Entry:
    id: str
    item: Item  # without its media
    pictures: list[str] = field(default_factory=list)  # of its image parts
    sounds: dict[int, str | None] = field(default_factory=dict)  # the engine's ids, by part
    frame: str | None = None  # the camera frame shown just before it
    playback: Playback | None = None
    use: link.ToolUse | None = None  # of a call, or of an output together with its call
    stand_in: str = ""  # what the model reads in place of a turn with no words
    awaits_transcript: bool = False
    script: str | None = None  # the answer to it, where a watch has that ready
    opening: str = ""  # what the model is to go on from, in answering it
    briefing: str = ""  # what the model reads before it, while it is the last entry
    unprompted: bool = False  # a watch's remark
    retired: bool = False  # it has left the model's context

    def snapshot(self) -> Item:
        """The item as it stands now; events must not change once they are made."""
        item = msgspec.structs.replace(self.item, id=self.id)
        if self.playback and isinstance(item, Message) and item.content:
            item.content = [OutputAudio(self.playback.heard)]
        return item

    def set_content(self, part: Part) -> None:
        self.item = msgspec.structs.replace(self.item, content=[part])

    @property
    def role(self) -> Role:
        return self.item.role if isinstance(self.item, Message) else "assistant"

    @property
    def parts(self) -> list[link.Part]:
        if not isinstance(item := self.snapshot(), Message):
            return [self.use] if self.use else []
        parts: list[link.Part] = []
        pictures = iter(self.pictures)
        for index, part in enumerate(item.content):
            if isinstance(part, InputImage):
                parts += map(link.PictureRef, itertools.islice(pictures, 1))
            elif sound := self.sounds.get(index):
                parts.append(link.SoundRef(sound, _text_of(part).strip()))
            elif text := _text_of(part).strip() or self.stand_in:
                parts.append(text)
        return parts

    @property
    def text(self) -> str:
        if self.use:
            return self.use.output or ""
        parts = (p.transcript if isinstance(p, link.SoundRef) else p for p in self.parts)
        return "\n".join(part for part in parts if isinstance(part, str) and part)

    @property
    def size(self) -> int:
        """The characters that it adds to a context."""
        return len(self.use.arguments) + len(self.text) if self.use else size_of(self.item)

    @property
    def shown(self) -> list[str]:
        return [self.frame, *self.pictures] if self.frame else self.pictures


def size_of(item: Item) -> int:
    """In characters."""
    if isinstance(item, Message):
        return sum(len(_text_of(part)) for part in item.content)
    if not isinstance(item, FunctionCall | FunctionCallOutput):
        return len(msgspec.json.encode(item))
    return len(item.arguments if isinstance(item, FunctionCall) else item.output)


def _text_of(part: Part) -> str:
    if isinstance(part, InputText | OutputText):
        return part.text
    return "" if isinstance(part, InputImage) else part.transcript or ""


class History:
    def __init__(self, out: Outbox) -> None:
        self._out = out
        self.entries: list[Entry] = []
        self.summary = ""  # of the retired entries

    @property
    def live(self) -> list[Entry]:
        return [e for e in self.entries if not (e.retired or isinstance(e.item, McpRecord))]

    @property
    def awaits_transcript(self) -> bool:
        return any(entry.awaits_transcript for entry in self.entries)

    @property
    def awaits_output(self) -> bool:
        """The last thing to happen was a call, and its tool is still running."""
        latest = itertools.takewhile(lambda entry: entry.use, reversed(self.live))
        uses = [entry.use for entry in latest if entry.use]
        return bool({use.id for use in uses} - {use.id for use in uses if use.output is not None})

    @property
    def shown(self) -> set[str]:
        return {picture for entry in self.live for picture in entry.shown}

    @property
    def playbacks(self) -> list[Playback]:
        return [entry.playback for entry in self.entries if entry.playback]

    def seconds_to_play(self, now: float) -> float:
        """Of the replies sent so far; endless while one is still being spoken."""
        ends = (math.inf if each.is_growing else each.runs_dry for each in self.playbacks)
        return max(0.0, max(ends, default=now) - now)

    def find(self, item_id: str, code: ErrorCode, param: str = "item_id") -> Entry:
        for entry in self.entries:
            if entry.id == item_id:
                return entry
        raise RequestError(code, f"{param}: There is no item {item_id!r}.", param)

    def previous_id(self, entry: Entry) -> str | None:
        index = self.entries.index(entry)
        return self.entries[index - 1].id if index else None

    def place_after(self, earlier: Collection[Entry]) -> int:
        known = set(earlier)
        return max((at + 1 for at, each in enumerate(self.entries) if each in known), default=0)

    def add(self, entry: Entry, index: int | None = None) -> None:
        self.entries.insert(len(self.entries) if index is None else index, entry)
        older = [each for each in self.entries if each is not entry]
        # Lists of tools go first, since the model does not read them, and system messages last.
        older.sort(key=lambda e: (e.role == "system", not isinstance(e.item, McpListTools)))
        size = sum(each.size for each in self.entries)
        while len(self.entries) > limits.ITEMS or (size > limits.HISTORY_CHARS and older):
            size -= older[0].size
            self._out.emit(ItemDeleted(older[0].id))
            self.entries.remove(older.pop(0))
        if len(self.shown) > limits.PICTURES:
            # Half go at once, since each loss makes the engine read the context again.
            for each in older:
                if each.shown and len(self.shown) > limits.PICTURES // 2:
                    each.frame, each.pictures = None, []

    def announce(self, entry: Entry) -> None:
        """Tell the client of an entry that was whole when it was added."""
        item, previous = entry.snapshot(), self.previous_id(entry)
        self._out.emit(ItemAdded(item, previous), ItemDone(item, previous))

    def delete(self, entry: Entry) -> None:
        self.entries.remove(entry)
        if entry.retired:
            self.summary = ""  # it may tell of the entry; the rest are summarised again

    def forget_pictures(self, lost: Collection[str]) -> None:
        for entry in self.entries:
            entry.frame = None if entry.frame in lost else entry.frame
            entry.pictures = [picture for picture in entry.pictures if picture not in lost]
