"""A phrase as a voice should be given it."""

import html
import re
import unicodedata

from antiphon_engine.text import english, signs

TAGS = r"[bipus]|br|hr|em|strong|code|pre|span|div|[uo]l|li|h\d|a|img|su[bp]|table|t[dhr]"
# Only a reply's first phrase starts with no space, so a later one's start is not a line's.
LINE_START = r"(?:\A(?![\ \t])|\n)[\ \t]*"
_TABLE_ROW = re.compile(rf"{LINE_START}\|.*\|[ \t\r]*$", re.MULTILINE)
_STAR = r"(?:(?<=[\d)])|(?<=\b[a-zA-Z]))"  # after an operand, a star is an operator
_POWER = re.compile(r"(?<![*\w])(\d+|[a-z])(?:\*\*| \*\* )(?=\d)|<sup>")
_MARKUP = re.compile(
    rf"""(?P<sign> (?<=\S\ )[*\#](?=[\ .,?]|$) | \A\ [*\#](?=[\ .,?]|$) | \*(?=\d+\#|\.[a-z])
          | (?i:(?<=dial\ )|(?<=press\ ))\*(?=\d)
          | {_STAR}\*(?=[a-zA-Z\d(]) | (?<=[^\W_])_(?=[^\W_]) | (?<=[a-zA-Z:])\\(?=\w) )
      | ```\w*                     # a code fence, with its language
      | </?(?:{TAGS})(?:\s+[\w-]+=[^<>]*)?\s?/?> | </\w+>
      | <(?P<word>[a-zA-Z][^\s<>]+)>  # a placeholder, or an address
      | (?<=\])\(\S*\)             # a link's address
      | \bhttps?://(?:www\.)?
      | {LINE_START}(?: [-*•·]\ + | \+\ +(?!\d) | \#+(?!\w)\ *  # bullets and headings
          | >+(?!=|\ *[-−$€£¥₹]?\.?\d(?!\.\ ))\ * )+(?:\[[\ x]\])?  # quotes, but not "> 4 hours"
      | {LINE_START}={{3,}}(?:(?P<title>[^=\n]+)={{3,}})?
      | \#{{2,}} | -{{3,}} | ={{4,}} | ~~ | !(?=\[) | [*_`\[\]\\•]
    """,
    re.VERBOSE,
)
_SMILEY = re.compile(r"(?<!\S)(?:[:;=]-?[)(]|\^_?\^)(?!\S)")
# Symbols, and the joiners, selectors and skin tones that emoji are built with.
_UNSAID_KINDS = ("So", "Sk", "Cs", "Cf", "Me", "Co")
_UNSAID = "\0\ufe0e\ufe0f"


def speakable(phrase: str, language: str = "") -> str:
    """Returns the phrase with no markup or emoji, and with its signs in the language's words.

    It is empty if there is nothing to say. With no language, signs stay as they are.
    """
    text = _TABLE_ROW.sub(lambda row: row[0].replace("|", " "), phrase)
    text = _MARKUP.sub(_unmarked, _POWER.sub(r"\1^", _SMILEY.sub(" ", text)))
    text = signs.respelt(re.sub(r"&#?\w{1,8};", lambda entity: html.unescape(entity[0]), text))
    text = signs.tidied("".join(filter(_is_said, text)))
    if not any(character.isalnum() or signs.is_sign(character) for character in text):
        return ""
    if language == "en":
        return english.written_out(text)
    return signs.written_out(text, language) if language else text


def _unmarked(found: re.Match[str]) -> str:
    kept = re.sub(r"^https?://(?:www\.)?", "", found["word"] or found["title"] or "")
    return found["sign"] or f" {kept} "


def _is_said(character: str) -> bool:
    if unicodedata.category(character) in _UNSAID_KINDS:
        return signs.is_sign(character)
    return character not in _UNSAID
