"""Tells a listener's "mm-hm" from words that ask for the floor."""

import re

from antiphon_engine.interfaces import Heard

# Backchannels are a small closed class, and there is no time to ask a language model.
_HUM = re.compile(r"m+h*m*|h+m+|u+[hm]+|a+h+a?|o+h+")
_ASSENT = {
    *("yeah", "yea", "yah", "ya", "yep", "yup", "ok", "okay", "right", "alright", "sure"),
    *("wow", "cool", "nice", "great", "true", "exactly", "interesting"),
    *("ja", "oui", "sí", "si", "嗯", "嗯嗯", "うん", "はい"),
}
_PHRASES = re.compile(r"\b(?:i see|got it|go on|all right|that s (?:right|true))\b")
_SECOND_HALF = re.compile(r"\b(uh|m+|ah?) (?:huh|hum|ha)\b")  # alone, "huh" is a question
_MOST_WORDS = 4
# A recogniser spells a hum in many ways, so its other guesses count too. Less will do where it is
# unsure of every one.
_POSSIBLE, _POSSIBLE_IF_UNSURE, _UNSURE = 0.1, 0.025, 0.25


def is_backchannel(heard: Heard, *, is_unfinished: bool = False) -> bool:
    """Returns whether the words are a backchannel, or may yet prove one if they are unfinished."""
    text = " ".join(re.findall(r"\w+", heard.text.lower()))
    words = _SECOND_HALF.sub(r"\1", _PHRASES.sub("okay", text)).split()
    if len(words) > _MOST_WORDS:
        return False
    if all(map(_is_assent, words[:-1] if is_unfinished and len(words) > 1 else words)):
        return True
    chance = sum(p for word, p in heard.first_words.items() if _is_assent(word.strip().lower()))
    if max(heard.first_words.values(), default=1) < _UNSURE:
        return chance >= _POSSIBLE_IF_UNSURE and (is_unfinished or len(words) <= 2)
    return chance >= _POSSIBLE and len(words) <= 2 and not _is_assent(words[0])


def _is_assent(word: str) -> bool:
    return word in _ASSENT or bool(_HUM.fullmatch(word[:12]))
