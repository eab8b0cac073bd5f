"""The sound of a session's recent turns, for a model that hears."""

import numpy as np

from antiphon_engine.interfaces import Recording, Spoken
from antiphon_engine.listen.segmenter import AudioRingBuffer, samples
from antiphon_engine.util import Floats
from antiphon_protocol import limits, link
from antiphon_protocol.ids import new_id

LONGEST_SOUND = samples(limits.HEARD_TURN_SECONDS * 1000)
_SHORTEST = samples(limits.SHORTEST_COMMIT_MS // 2)
_ROOM = samples(limits.HEARD_SECONDS * 1000)


class Sounds:
    """Ids are random, so that one from a lost engine names nothing here."""

    def __init__(self) -> None:
        self._held: dict[str, Recording] = {}  # oldest first

    def keep(self, sound: Floats) -> str | None:
        """Returns its id, unless it is too short or too long to be heard."""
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


class TurnSound:
    """The segments of one turn, joined as the recogniser heard them: without long silences."""

    def __init__(self, sounds: Sounds | None, tape: AudioRingBuffer) -> None:
        """With no `sounds`, nothing is kept."""
        self._sounds, self._tape = sounds, tape
        self._closed = self._whole = np.zeros(0, np.float32)
        self.id: str | None = None

    def reach(self, start: int, end: int) -> None:
        """The open segment has come this far. The turn's sound gets a new id."""
        self.drop()
        if self._sounds and len(self._closed) <= LONGEST_SOUND:
            self._whole = np.concatenate([self._closed, self._tape.read(start, end)])
            self.id = self._sounds.keep(self._whole)

    def close_segment(self) -> None:
        self._closed = self._whole

    def drop(self) -> None:
        if self._sounds:
            self._sounds.forget(self.id)
        self.id = None
