"""Decides for `semantic_vad` how much silence ends a turn, given the words before it."""

import re
from typing import NamedTuple

from antiphon_engine.interfaces import Heard
from antiphon_protocol.session import Eagerness


class _Waits(NamedTuple):
    question: int
    statement: int
    unsure: int
    unfinished: int


_WAITS = {
    "high": _Waits(200, 350, 600, 2_000),
    "medium": _Waits(300, 500, 1_000, 4_000),
    "low": _Waits(500, 800, 1_500, 8_000),
}
# The recogniser puts a stop after most things. How sure it was of that stop says more.
_SURE_QUESTION, _SURE_STATEMENT = 0.88, 0.8

_TRAILS_OFF = re.compile(r"(?:\.\.\.|[…,，、:;—–-])\W*$")
_FILLER = re.compile(r"u+[hm]+|e+r+m*|a+h+m*|e+u+h+|äh+m*|hm+|mm+")
_NEVER_LAST = re.compile(
    "the|an?|my|your|our|their|its|of|and|but|or|because|if|than|unless|whether|although"
    "|into|onto|i|i'm|i'd|i'll|we're|basically"
)
_LAST_IN_QUESTIONS = re.compile("to|for|from|with|about|at|by|as|is|are|was|were|like")
_OPENERS = ("so", "well", "then", "also", "actually", "when")
_ASKS = re.compile(r"\b(?:wh(?:at|o|om|ere|ich|en|y)|how)\b")


def silence_ms(heard: Heard | None, eagerness: Eagerness) -> int:
    """Returns the silence that ends the turn: with nothing heard yet, the least it can be."""
    waits = _WAITS.get(eagerness, _WAITS["medium"])
    if heard is None:
        return waits.question
    if not (words := re.findall(r"[\w']+", heard.text.lower())):
        return waits.statement
    is_question = heard.text.endswith(("?", "？"))
    last = words[-1] if heard.language in (None, "en") else ""
    if (
        _TRAILS_OFF.search(heard.text)
        or _FILLER.fullmatch(words[-1])
        or _NEVER_LAST.fullmatch(last)
    ):
        return waits.unfinished
    if _LAST_IN_QUESTIONS.fullmatch(last) and not (
        is_question and _ASKS.search(heard.text.lower())
    ):
        return waits.unsure if is_question else waits.unfinished
    # "What" and a pause is written down as a question too.
    if is_question and heard.closure >= _SURE_QUESTION and (len(words) > 2 or not last):
        return waits.question
    is_lone_word = len(words) == 1 and last and last not in _OPENERS
    return waits.statement if is_lone_word or heard.closure >= _SURE_STATEMENT else waits.unsure
