"""Decides for `semantic_vad` how much silence ends a turn.

It joins three signals: the turn model's view of the sound, the recogniser's chance of a final
stop, and the text model's chance that the words are a whole answer. The longer the odds against
an end, the longer the wait.
"""

import logging
import math

from antiphon_engine.interfaces import Heard, Models
from antiphon_engine.scheduling.scheduler import JobControl
from antiphon_engine.util import Floats
from antiphon_protocol.session import Eagerness

_log = logging.getLogger(__name__)

SHORTEST_MS = 200
_WORDLESS_MS = 400
# The multiple of the usual wait, and the longest wait, which is OpenAI's.
_PACES = {"high": (0.6, 2_000), "medium": (1.0, 4_000), "low": (1.6, 8_000)}
_BASE_MS, _MS_BY_SOUND, _MS_BY_WORDS = 400, 100, 180  # the last two for each unit of log odds
_CLOSURE_POWER = 16  # a recogniser is fairly sure of a stop after almost anything
_UNREAD = 0.15  # stands for the text model's chance, where it has not read the words


class EndOfTurn:
    def __init__(self, models: Models) -> None:
        self._by_sound = models.turn_model
        self._by_words = models.turn_text_model.open() if models.turn_text_model else None
        self.asked = ""  # by the assistant

    async def silence_ms(
        self, audio: Floats, heard: Heard, eagerness: Eagerness, control: JobControl
    ) -> int:
        if not heard.text:
            return _WORDLESS_MS
        sound, words = 0.0, _UNREAD
        try:
            if self._by_words and heard.language in (None, "en"):
                words = await self._by_words.chance_of_end(self.asked, heard.text, control)
            # The turn model can only shorten the wait, and it costs the most.
            if self._by_sound and wait_ms(0, heard.closure, words, "auto") > SHORTEST_MS:
                sound = await self._by_sound.chance_of_end(audio, control)
        except Exception:  # the turn must still end
            _log.exception("A turn model failed")
        return wait_ms(sound, heard.closure, words, eagerness)


def wait_ms(sound: float, closure: float, words: float, eagerness: Eagerness) -> int:
    """Takes each signal's chance that the turn is over."""
    either = min(max(1 - (1 - sound) * (1 - closure**_CLOSURE_POWER), 0.01), 0.99)
    by_sound, by_words = math.log(either / (1 - either)), math.log(max(words, 1e-6))
    usual = _BASE_MS - _MS_BY_SOUND * by_sound - _MS_BY_WORDS * by_words
    multiple, longest = _PACES.get(eagerness, _PACES["medium"])
    return round(min(max(multiple * max(usual, SHORTEST_MS), SHORTEST_MS), longest))
