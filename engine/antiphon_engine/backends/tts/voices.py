"""Picks one of the loaded voices, by the name that a client gave and the language being spoken."""

from antiphon_engine.interfaces import Voice
from antiphon_protocol.audio import OPENAI_VOICES


class Voices:
    def __init__(self, named: dict[str, Voice]) -> None:
        """A voice may be there under several names. The first is the default."""
        self._named = named
        self.all = list(dict.fromkeys(named.values()))
        self.names = list(dict.fromkeys([*named, *OPENAI_VOICES]))

    def choose(self, name: str, language: str | None) -> Voice:
        asked = self._named.get(name)
        for wanted in (language, (asked or self.all[0]).language):
            if fitting := [voice for voice in self.all if voice.language == wanted]:
                break
        if asked in fitting:
            return asked
        return fitting[OPENAI_VOICES.index(name) % len(fitting) if name in OPENAI_VOICES else 0]
