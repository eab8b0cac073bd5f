"""Deals a reply's words out among its chunks of sound, for a voice that does not say where it is.

Such a voice reads text several times faster than it speaks, so the pace is an estimate.
"""

import re

from antiphon_engine.speak.phrases import speakable

_SYLLABIC = "\u3040-\u9fff\uac00-\ud7af"  # Chinese, Japanese and Korean
_WORD = re.compile(rf"\s*(?:[{_SYLLABIC}]|[^\s{_SYLLABIC}]+)")
_LETTER_SECONDS, _SYLLABLE_SECONDS, _PAUSE_SECONDS = 0.06, 0.2, 0.25
_PAUSE = re.compile(r"[.,;:!?。，；！？]$")


class Captions:
    """The captions give out a reply's text in pieces that, joined, are exactly that text."""

    def __init__(self, speed: float) -> None:
        self._speed, self._text = speed, ""
        self._said = ""  # the same text, with spaces in place of what is not spoken
        self._begun = self._ended = False
        self._lead = 0.0  # seconds by which the sound is ahead of the words given

    def feed(self, text: str, *, is_spoken: bool = True) -> None:
        self._text += text
        self._said += text if is_spoken else " " * len(text)

    def end(self) -> None:
        self._ended = True

    def during(self, seconds: float) -> tuple[str, float]:
        """Returns the words that begin in the next `seconds`, and about how long they last."""
        self._lead += seconds
        end, lasting = 0, 0.0
        for word in _WORD.finditer(self._said.rstrip()):
            # The last word may not be whole yet, but the first sound must have some text.
            is_whole = self._ended or word.end() < len(self._text)
            if lasting >= self._lead or (self._begun and not is_whole):
                break
            end, self._begun = word.end(), True
            lasting += _seconds(word[0].strip()) / self._speed
        words, self._text, self._said = self._text[:end], self._text[end:], self._said[end:]
        self._lead -= lasting
        return words, lasting

    def flush(self) -> str:
        rest, self._text, self._said = self._text, "", ""
        return rest


def _seconds(word: str) -> float:
    if re.match(f"[{_SYLLABIC}]", word):
        return _SYLLABLE_SECONDS
    pause = _PAUSE_SECONDS if _PAUSE.search(word) else 0.0
    return (len(speakable(word, "en")) + 1) * _LETTER_SECONDS + pause
