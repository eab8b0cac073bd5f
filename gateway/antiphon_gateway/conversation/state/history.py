"""Keeps the conversation's items in order, and knows which of them the model still reads."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace

import msgspec

from antiphon_gateway.conversation.state.outbox import Outbox
from antiphon_gateway.conversation.state.playback import Playback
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
    notes: tuple[link.Note, ...] = ()  # what the model is told just before it
    playback: Playback | None = None
    cancelled: bool = False
    resumed: bool = False  # a noise cut it off, and a later entry goes on from it
    use: link.ToolUse | None = None  # of a call, or of an output together with its call
    stand_in: str = ""  # what the model reads in place of a turn with no words
    awaits_transcript: bool = False
    script: str | None = None  # the answer to it, where a watch has that ready
    opening: str = ""  # what the model is to go on from, in answering it
    briefing: str = ""  # what the model reads after it, while it is the last entry
    unprompted: bool = False  # a watch's remark
    too_long: bool = False  # for the model, which is told so in its place
    evicted: bool = False  # past the limit of items, it has been deleted for the client

    def snapshot(self) -> Item:
        """Returns the item as it stands now; events must not change once they are made."""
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
        """Counts the characters that it adds to a context."""
        return len(self.use.arguments) + len(self.text) if self.use else size_of(self.item)

    @property
    def has_lost_pictures(self) -> bool:
        content = self.item.content if isinstance(self.item, Message) else ()
        return sum(isinstance(part, InputImage) for part in content) > len(self.pictures)

    @property
    def was_cut(self) -> bool:
        return not self.resumed and (self.playback.was_cut if self.playback else self.cancelled)

    @property
    def is_final(self) -> bool:
        """Says whether it will get no more words."""
        return not self.awaits_transcript and self.item.status != "in_progress"

    @property
    def shown(self) -> list[str]:
        return [self.frame, *self.pictures] if self.frame else self.pictures


def unsaid(words: str, sound: str | None = None) -> Entry:
    """Returns an entry that stands in a context for words that are not an item."""
    return Entry("", Message(role="user", content=[InputText(words)]), sounds={0: sound})


def size_of(item: Item) -> int:
    """Returns an item's size in characters."""
    if isinstance(item, Message):
        return sum(len(_text_of(part)) for part in item.content)
    if not isinstance(item, FunctionCall | FunctionCallOutput):
        return len(msgspec.json.encode(item))
    return len(item.arguments if isinstance(item, FunctionCall) else item.output)


def _text_of(part: Part) -> str:
    if isinstance(part, InputText | OutputText):
        return part.text
    return "" if isinstance(part, InputImage) else part.transcript or ""


@dataclass(frozen=True)
class Summary:
    """A note on some entries, or on older notes, which are kept in case one of them is deleted."""

    gist: str
    entries: tuple[Entry, ...] = ()
    parts: tuple["Summary", ...] = ()
    facts: tuple[str, ...] = ()  # the user's own sentences with a name or a number in them
    quotes: tuple[str, ...] = ()  # those of them that the gist leaves out

    @property
    def text(self) -> str:
        """Puts the quotes first, so that a correction in the gist is read as the later word."""
        quoted = " ".join(f'"{each}"' for each in self.quotes)
        return f"The user said: {quoted} {self.gist}" if quoted else self.gist

    def tells_of(self, entry: Entry) -> bool:
        return entry in self.entries or any(part.tells_of(entry) for part in self.parts)

    def without(self, entry: Entry) -> Iterator["Summary | Entry"]:
        """Yields what stands for all else that it tells of, in order."""
        if not self.tells_of(entry):
            yield self
            return
        for part in self.parts:
            yield from part.without(entry)
        yield from (each for each in self.entries if each is not entry)

    def pruned(self) -> "Summary":
        """Returns it without its sources, wherever no client can delete one of them any more."""
        parts = tuple(part.pruned() for part in self.parts)
        if any(not each.evicted for each in self.entries) or any(
            p.entries or p.parts for p in parts
        ):
            return replace(self, parts=parts)
        return replace(self, entries=(), parts=())


class ContextWindow:
    """What the model reads: notes on old entries, and then the rest word for word."""

    def __init__(self, live: Iterable[Entry] = (), notes: tuple[Summary, ...] = ()) -> None:
        self.live, self.notes = list(live), notes
        self._members = set(self.live)

    def __contains__(self, entry: Entry) -> bool:
        return entry in self._members

    @property
    def summary(self) -> str:
        return " ".join(note.text for note in self.notes)

    def append(self, entry: Entry) -> None:
        self.live.append(entry)
        self._members.add(entry)

    def replace(self, live: list[Entry]) -> None:
        self.live, self._members = live, set(live)

    def remove(self, entry: Entry) -> None:
        if entry in self._members:
            self._members.remove(entry)
            self.live.remove(entry)


class History:
    """The client's items. To add one at the end costs the same however many there are."""

    def __init__(self, out: Outbox) -> None:
        self._out = out
        self.entries: list[Entry] = []
        self.window = ContextWindow()
        self._by_id: dict[str, Entry] = {}
        self._sizes: dict[Entry, int] = {}
        self._size = 0
        # Past the limit, an item is deleted for the client, but stays live until it is summarised.
        self._evicted: dict[Entry, int] = {}
        self._evicted_size = 0
        # These few are all that most questions about the history need look at.
        self._unfinished: list[Entry] = []
        self._tool_lists: list[Entry] = []
        self._spoken: list[Entry] = []
        self._pictured: list[Entry] = []
        self.camera_note: link.Note | None = None  # for the user's next turn

    def __contains__(self, entry: Entry) -> bool:
        return entry in self._sizes

    @property
    def live(self) -> list[Entry]:
        return self.window.live

    @property
    def awaits_transcript(self) -> bool:
        return any(entry.awaits_transcript for entry in self._unfinished)

    @property
    def awaits_output(self) -> bool:
        """Says whether the last thing to happen was a call, and its tool is still running."""
        recent = itertools.islice(reversed(self.live), 2 * limits.MCP_CALLS)
        uses = [entry.use for entry in itertools.takewhile(lambda e: e.use, recent) if entry.use]
        return bool({use.id for use in uses} - {use.id for use in uses if use.output is not None})

    @property
    def shown(self) -> set[str]:
        return {picture for e in self._pictured if e in self.window for picture in e.shown}

    @property
    def playbacks(self) -> list[Playback]:
        return [entry.playback for entry in self._spoken if entry.playback]

    def seconds_to_play(self, now: float) -> float:
        """Gives what is left of the replies so far, which is endless while one is being spoken."""
        ends = (math.inf if each.is_growing else each.runs_dry for each in self.playbacks)
        return max(0.0, max(ends, default=now) - now)

    def get(self, item_id: str) -> Entry | None:
        return self._by_id.get(item_id)

    def find(self, item_id: str, code: ErrorCode, param: str = "item_id") -> Entry:
        if entry := self.get(item_id):
            return entry
        raise RequestError(code, f"{param}: There is no item {item_id!r}.", param)

    def index(self, entry: Entry) -> int:
        return len(self.entries) - 1 if entry is self.entries[-1] else self.entries.index(entry)

    def previous_id(self, entry: Entry) -> str | None:
        return self.entries[index - 1].id if (index := self.index(entry)) else None

    def place_after(self, earlier: Collection[Entry]) -> int:
        known = set(earlier)
        return max((at + 1 for at, each in enumerate(self.entries) if each in known), default=0)

    @property
    def has_unread_evictions(self) -> bool:
        return self._has_backlog(1, 1)

    def retry_long_items(self) -> None:
        """Lets the model try again with items that were too long, now that there may be room."""
        for entry in self.live:
            entry.too_long = False

    def check_room(self) -> None:
        """Refuses a client's item, where taking it would lose words that have not been read."""
        if self._has_backlog(limits.ITEMS, limits.HISTORY_CHARS):
            message = (
                f"item: Twice the limit of {limits.ITEMS} items or {limits.HISTORY_CHARS} "
                "characters is waiting to be read; ask for a response first."
            )
            raise RequestError(ErrorCode.TOO_LARGE, message, "item")

    def add(self, entry: Entry, index: int | None = None) -> None:
        is_last = index is None or index == len(self.entries)
        if self.camera_note and is_last and entry.role == "user":
            entry.notes, self.camera_note = (self.camera_note,), None
        self.entries.insert(len(self.entries) if index is None else index, entry)
        self._by_id[entry.id], self._sizes[entry] = entry, 0
        if isinstance(entry.item, McpListTools):
            self._tool_lists.append(entry)
        if is_last and not isinstance(entry.item, McpRecord):
            self.window.append(entry)
        elif not isinstance(entry.item, McpRecord):
            self._make_live({entry})
        if entry.playback:
            self._spoken.append(entry)
        self._unfinished.append(entry)
        self._count_sizes()
        self._evict(but=entry)
        if entry.shown:
            self._note_pictures(entry)

    def unsaid(self, words: str, sound: str | None = None) -> Entry:
        """Returns an entry that stands for a turn that has not ended, as `add` will have it."""
        entry = unsaid(words, sound)
        entry.notes = (self.camera_note,) if self.camera_note else ()
        return entry

    def show(self, entry: Entry, frame: str) -> None:
        entry.frame = frame
        self._note_pictures(entry)

    def announce(self, entry: Entry) -> None:
        """Tells the client of an entry that was whole when it was added."""
        item, previous = entry.snapshot(), self.previous_id(entry)
        self._out.emit(ItemAdded(item, previous), ItemDone(item, previous))

    def delete(self, entry: Entry) -> None:
        """Deletes an entry and any note on it. That note's other entries are live again."""
        self._unlist(entry)
        self.window.remove(entry)
        if any(note.tells_of(entry) for note in self.window.notes):
            rest = [each for note in self.window.notes for each in note.without(entry)]
            self.window.notes = tuple(each for each in rest if isinstance(each, Summary))
            restored = [each for each in rest if isinstance(each, Entry)]
            for each in restored:
                each.frame, each.pictures = None, []  # the engine has forgotten them
            self._evicted = {each: each.size for each in restored if each.evicted} | self._evicted
            self._evicted_size = sum(self._evicted.values())
            self._make_live(set(restored))

    def forget_pictures(self, lost: Collection[str]) -> None:
        for entry in self._pictured:
            entry.frame = None if entry.frame in lost else entry.frame
            entry.pictures = [picture for picture in entry.pictures if picture not in lost]

    def _make_live(self, more: set[Entry]) -> None:
        ordered = itertools.chain(self._evicted, self.entries)
        wanted = more.union(self.live)
        self.window.replace([each for each in ordered if each in wanted])

    def _count_sizes(self) -> None:
        for entry in self._unfinished:
            self._size += (size := entry.size) - self._sizes[entry]
            self._sizes[entry] = size
        self._unfinished = [entry for entry in self._unfinished if not entry.is_final]

    def _evict(self, but: Entry) -> None:
        while len(self.entries) > limits.ITEMS or (
            self._size > limits.HISTORY_CHARS and len(self.entries) > 1
        ):
            # Lists of tools go first, since the model does not read them, and system messages last.
            talk = (each for each in self.entries if each.role != "system")
            order = itertools.chain(self._tool_lists, talk, self.entries)
            size = self._unlist(oldest := next(each for each in order if each is not but))
            self._out.emit(ItemDeleted(oldest.id))
            oldest.evicted = True
            if not oldest.is_final:
                self.window.remove(oldest)  # it will never be, and so would never be summarised
            elif oldest in self.window:
                self._evicted[oldest], self._evicted_size = size, self._evicted_size + size
        # Only a session that makes no summaries, such as one that transcribes, gets this far.
        while self._has_backlog(2 * limits.ITEMS, 2 * limits.HISTORY_CHARS):
            self.window.remove(oldest := next(iter(self._evicted)))
            self._evicted_size -= self._evicted.pop(oldest)

    def _has_backlog(self, items: int, size: int) -> bool:
        if len(self._evicted) >= items or self._evicted_size >= size:
            self._evicted = {e: own for e, own in self._evicted.items() if e in self.window}
            self._evicted_size = sum(self._evicted.values())
        return len(self._evicted) >= items or self._evicted_size >= size

    def _unlist(self, entry: Entry) -> int:
        """Takes an entry off every list, and returns its size."""
        for each in (self.entries, self._unfinished, self._tool_lists, self._spoken):
            if entry in each:
                each.remove(entry)
        self._by_id.pop(entry.id, None)
        self._size -= (size := self._sizes.pop(entry))
        return size

    def _note_pictures(self, entry: Entry) -> None:
        older = [e for e in self._pictured if e is not entry and e in self.window and e.shown]
        self._pictured = [*older, entry]
        if len(self.shown) > limits.PICTURES:
            # Half go at once, since each loss makes the engine read the context again.
            for each in older:
                if len(self.shown) > limits.PICTURES // 2:
                    each.frame, each.pictures = None, []
