"""Cuts a reply into phrases for the talker as its text arrives.

The first phrase is a few words, so that sound starts soon. Each later one may be three times as
long as all before it, since speech plays far slower than it is made.
"""

import re

from antiphon_engine.text.english import ABBREVIATIONS, MONTH, UNIT
from antiphon_engine.text.signs import UNDECIDED
from antiphon_engine.text.speakable import LINE_START, TAGS, speakable

_FIRST_CHARS = 10
_LONGEST_CHARS = 240
_GROWTH = 3

# A stop counts only once the space after it has come: "2." may go on as "2.5".
_BREAK = re.compile(r"(?<=\S)(?=\s)|(?<=[。！？，；])")
_SENTENCE_END = re.compile(r"[.!?。！？][\"')*_”’]*$")
_CLAUSE_END = re.compile(r"[,;:，；][\"')*_”’]*$")
# What is read together with the word after it: "Dr. Li", "5 kg", "May 3, 2027", "1. Mix".
_LEANS_ON_NEXT = re.compile(
    rf"""(?: \b(?:{"|".join(map(re.escape, ABBREVIATIONS))}|[A-Z]|[ap]\.m|etc)\.
          | \b(?:{MONTH})(?:\ \d\d?(?:st|nd|rd|th)?,?)?
          | \d(?:\ ?(?:{UNIT}|[ap]m)|[a-zA-Z])? | \b(?i:in|since|until|year)
          | (?:^|\n)\s*\d+\. | {UNDECIDED}
        )$""",
    re.VERBOSE,
)
# A part of a table's row, or of a tag, would not be known for markup.
_IN_MARKUP = re.compile(rf"(?:{LINE_START}\|[^\n]*|<(?:{TAGS})(?: [\w-]+=[^<>]*)?)$")


class PhraseSplitter:
    """The phrases, joined, are exactly the text."""

    def __init__(self) -> None:
        self._text = ""
        self._spoken = 0
        self._unread = 0  # the gaps before this have been tried, and need not be again
        self._hurried_end = 0

    def feed(self, text: str, *, hurry: bool = False) -> list[str]:
        """In a hurry, the whole words so far are a phrase, if they would do for a first one."""
        self._text += text
        phrases = []
        while end := self._phrase_end(hurry):
            phrases.append(self._text[:end])
            self._text, self._unread, self._hurried_end = self._text[end:], 0, 0
            self._spoken += len(speakable(phrases[-1]))
        return phrases

    def flush(self) -> list[str]:
        rest, self._text, self._unread, self._hurried_end = self._text, "", 0, 0
        return [rest] if rest else []

    def _phrase_end(self, hurry: bool) -> int:
        wanted = min(max(_GROWTH * self._spoken, _FIRST_CHARS), _LONGEST_CHARS)
        for gap in _BREAK.finditer(self._text, self._unread, 2 * _LONGEST_CHARS):
            phrase, self._unread = self._text[: gap.start()], gap.start() + 1
            ends_line = self._text.startswith("\n", gap.start())
            leans = _LEANS_ON_NEXT.search(phrase[-24:]) or _IN_MARKUP.search(phrase)
            if (leans and not ends_line) or not (size := len(speakable(phrase))):
                continue
            if (
                size >= wanted
                or _SENTENCE_END.search(phrase)
                or ends_line
                or (_CLAUSE_END.search(phrase) and size >= wanted // _GROWTH)
            ):
                return gap.start()
            if size >= _FIRST_CHARS:
                self._hurried_end = gap.start()
        if len(self._text) >= 2 * _LONGEST_CHARS:
            return _LONGEST_CHARS
        return self._hurried_end if hurry else 0
