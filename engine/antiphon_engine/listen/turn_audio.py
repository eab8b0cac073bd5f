"""Keeps the sound of a session's recent turns, for a model that hears."""

from antiphon_engine.interfaces import HEARING_RATE, Recording, Spoken
from antiphon_engine.util import Floats
from antiphon_protocol import limits, link
from antiphon_protocol.ids import new_id

LONGEST_SOUND = limits.HEARD_TURN_SECONDS * HEARING_RATE
_SHORTEST = limits.SHORTEST_COMMIT_MS // 2 * HEARING_RATE // 1000
_ROOM = limits.HEARD_SECONDS * HEARING_RATE


class Sounds:
    """The store holds sounds by random ids, so that one from a lost engine names nothing here."""

    def __init__(self) -> None:
        self._held: dict[str, Recording] = {}  # oldest first

    def keep(self, sound: Floats) -> str | None:
        """Keeps a sound and returns its id, unless it is too short or too long to be heard."""
        if not _SHORTEST <= len(sound) <= LONGEST_SOUND:
            return None
        if self._is_over(_ROOM - len(sound), limits.HEARD_TURNS - 1):
            # Half go at once, since each loss makes the model read the context again.
            while self._is_over(_ROOM // 2, limits.HEARD_TURNS // 2):
                self.forget(next(iter(self._held)))
        sound_id = new_id("sound")
        self._held[sound_id] = Recording(sound)
        return sound_id

    def forget(self, sound_id: str | None) -> None:
        # A job that is using it keeps its own reference.
        self._held.pop(sound_id or "", None)

    def resolve(self, part: link.SoundRef) -> str:
        recording = self._held.get(part.id)
        return Spoken(part.transcript, recording) if recording else part.transcript

    def _is_over(self, length: int, count: int) -> bool:
        held = self._held.values()
        return len(held) > count or sum(len(each.samples) for each in held) > length
