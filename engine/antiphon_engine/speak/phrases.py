"""Cuts a reply into phrases as its text arrives, and rewrites each as a voice should get it.

The first phrase is a few words, so that sound starts soon. Each later one may be three times as
long as all before it, since speech plays far slower than it is made.
"""

import html
import re
import unicodedata

from antiphon_engine.text import codes, english, signs

_FIRST_CHARS = 10
_LONGEST_CHARS = 240
_GROWTH = 3

_TAGS = r"[bipus]|br|hr|em|strong|code|pre|span|div|[uo]l|li|h\d|a|img|su[bp]|table|t[dhr]"
# Only a reply's first phrase starts with no space, so a later one's start is not a line's.
_LINE_START = r"(?:\A(?![\ \t])|\n)[\ \t]*"
_TABLE_ROW = re.compile(rf"{_LINE_START}\|.*\|[ \t\r]*$", re.MULTILINE)
_STAR = r"(?:(?<=[\d)])|(?<=\b[a-zA-Z]))"  # after an operand, a star is an operator
_POWER = re.compile(r"(?<![*\w])(\d+|[a-z])(?:\*\*| \*\* )(?=\d)|<sup>")
_MARKUP = re.compile(
    rf"""(?P<sign> (?<=\S\ )[*\#](?=[\ .,?]|$) | \A\ [*\#](?=[\ .,?]|$) | \*(?=\d+\#|\.[a-z])
          | (?i:(?<=dial\ )|(?<=press\ ))\*(?=\d)
          | {_STAR}\*(?=[a-zA-Z\d(]) | (?<=[^\W_])_(?=[^\W_]) | (?<=[a-zA-Z:])\\(?=\w) )
      | </?(?:{_TAGS})(?:\s+[\w-]+=[^<>]*)?\s?/?> | </\w+>
      | <(?P<word>[a-zA-Z][^\s<>]+)>  # a placeholder, or an address
      | (?<=\])\(\S*\)             # a link's address
      | \bhttps?://(?:www\.)?
      | {_LINE_START}(?: [-*•·]\ + | \+\ +(?!\d) | \#+(?!\w)\ *  # bullets and headings
          | >+(?!=|\ *[-−$€£¥₹]?\.?\d(?!\.\ ))\ * )+(?:\[[\ x]\])?  # quotes, but not "> 4 hours"
      | {_LINE_START}={{3,}}(?:(?P<title>[^=\n]+)={{3,}})?
      | \#{{2,}} | -{{3,}} | ={{4,}} | ~~ | !(?=\[) | [*_`\[\]\\•]
    """,
    re.VERBOSE,
)
_SMILEY = re.compile(r"(?<!\S)(?:[:;=]-?[)(]|\^_?\^)(?!\S)")
# Symbols, and the joiners, selectors and skin tones that emoji are built with.
_UNSAID_KINDS = ("So", "Sk", "Cs", "Cf", "Me", "Co")
_UNSAID = "\0\ufe0e\ufe0f"

# A stop counts only once the space after it has come: "2." may go on as "2.5".
_BREAK = re.compile(r"(?<=\S)(?=\s)|(?<=[。！？，；])")
# But an opening of plain words is whole at its mark, and the next token would cost a pass.
_OPENING = re.compile(rf"(?:[^\W\d_]|[ '’]){{0,{_FIRST_CHARS - 2}}}[^\W\d_]{{1,20}}(?<=\w\w)[,!?]")
_SENTENCE_END = re.compile(rf"[{signs.SENTENCE_STOPS}][\"')*_”’]*$")
_CLAUSE_END = re.compile(r"[,;:，；][\"')*_”’]*$")
# What is read together with the word after it: "Dr. Li", "5 kg", "May 3, 2027", "1. Mix".
_LEANS_ON_NEXT = re.compile(
    rf"""(?: \b(?:{"|".join(map(re.escape, english.ABBREVIATIONS))}|[A-Z]|[ap]\.m|etc)\.
          | \b(?:{english.MONTH})(?:\ \d\d?(?:st|nd|rd|th)?,?)?
          | \d(?:\ ?(?:{english.UNIT}|[ap]m)|[a-zA-Z])? | \b(?i:in|since|until|year)
          | (?:^|\n)\s*\d+\. | {signs.UNDECIDED}
        )$""",
    re.VERBOSE,
)
# A part of a table's row, or of a tag, would not be known for markup.
_IN_MARKUP = re.compile(rf"(?:{_LINE_START}\|[^\n]*|<(?:{_TAGS})(?: [\w-]+=[^<>]*)?)$")


class PhraseSplitter:
    """The splitter cuts text into phrases that, joined, are exactly that text."""

    def __init__(self, *, is_written: bool = False) -> None:
        """Text that `is_written` already keeps no one waiting, so its first phrase is not short."""
        self._text = ""
        self._spoken = _LONGEST_CHARS if is_written else 0
        self._unread = 0  # the gaps before this have been tried, and need not be again
        self._hurried_end = 0

    def feed(self, text: str, *, hurry: bool = False) -> list[str]:
        """Returns the phrases now complete. In a hurry, a first phrase's length will do."""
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
        if not self._spoken and (opening := _OPENING.match(self._text)):
            return opening.end()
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


def speakable(phrase: str, language: str = "") -> str:
    """Returns the phrase with no markup or emoji, and with its signs in the language's words.

    It is empty if there is nothing to say. With no language, signs stay as they are.
    """
    text = _TABLE_ROW.sub(lambda row: row[0].replace("|", " "), phrase)
    text = _MARKUP.sub(_unmarked, _POWER.sub(r"\1^", _SMILEY.sub(" ", text)))
    text = signs.respelt(re.sub(r"&#?\w{1,8};", lambda entity: html.unescape(entity[0]), text))
    text = signs.tidied("".join(filter(_is_said, text)))
    if not has_speech(text):
        return ""
    return written_out(text, language) if language else text


def has_speech(text: str) -> bool:
    return any(character.isalnum() or signs.is_sign(character) for character in text)


def written_out(text: str, language: str, region: str = "", earlier: str = "") -> str:
    """Returns text that has no markup as a voice should get it, after the `earlier` words."""
    text = codes.spelt_out(text, earlier)
    if language == "en":
        return english.written_out(text, region)
    return signs.written_out(text, language)


def _unmarked(found: re.Match[str]) -> str:
    kept = re.sub(r"^https?://(?:www\.)?", "", found["word"] or found["title"] or "")
    return found["sign"] or f" {kept} "


def _is_said(character: str) -> bool:
    if unicodedata.category(character) in _UNSAID_KINDS:
        return signs.is_sign(character)
    return character not in _UNSAID
