"""Decides which voice says each part of a phrase, and in what words."""

from collections.abc import Sequence
from typing import NamedTuple

from antiphon_engine.interfaces import Voice
from antiphon_engine.speak.phrases import has_speech, speakable, written_out
from antiphon_engine.text import codes, scripts


class ReadPhrase(NamedTuple):
    written: str  # for the transcript
    spoken: str  # empty if there is nothing to say
    voice: Voice


class Narrator:
    """A narrator reads the phrases of one reply, in order."""

    def __init__(self, voice: Voice, loaded: Sequence[Voice], question: str = "") -> None:
        """The `question` that is being answered may tell that a bare number is a code."""
        self._voice = voice
        self._voices = {voice.language: voice}
        for other in loaded:
            self._voices.setdefault(other.language, other)
        asked = speakable(question[-codes.CONTEXT_CHARS :])
        self._earlier = f"{asked.rstrip('.?!')}." if asked else ""

    def can_read(self, text: str) -> bool:
        """A remote voice has no known language, and is trusted with any text."""
        return not (
            self._voice.language and scripts.is_unreadable(speakable(text), [*self._voices])
        )

    def read(self, phrase: str) -> list[ReadPhrase]:
        """Returns utterances whose written texts, joined, are exactly the phrase."""
        plain = speakable(phrase)
        if not self._voice.language:
            return [ReadPhrase(phrase, plain, self._voice)]
        utterances, runs = [], scripts.runs(plain, [*self._voices])
        for (text, language), following in zip(runs, [*runs[1:], None], strict=True):
            # The phrase still has its markup, so the next run is found by its first character.
            end = phrase.find(following[0][0], len(text.strip())) if following else -1
            written = phrase if end < 0 else phrase[:end]
            phrase, voice = phrase[len(written) :], self._voices[language]
            words = written_out(text, language, voice.region, self._earlier)
            utterances.append(ReadPhrase(written, words if has_speech(text) else "", voice))
            self._earlier = f"{self._earlier} {text}".strip()[-codes.CONTEXT_CHARS :]
        return utterances
