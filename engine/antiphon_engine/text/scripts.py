"""Tells which writing systems a voice can read, and cuts text where another voice must take over.

Given letters that it cannot read, espeak says "Chinese letter" or the like for each.
"""

import functools
import itertools
import re
import unicodedata
from collections.abc import Sequence

# A script goes by the first word of its letters' Unicode names. Every voice also reads Latin.
_LANGUAGES = {
    "ARABIC": "ar fa ps sd ug ur",
    "ARMENIAN": "hy",
    "BENGALI": "as bn",
    "CJK": "zh cmn yue ja",
    "CYRILLIC": "ba be bg kk ky mk mn ru sr tt uk",
    "DEVANAGARI": "hi mr ne",
    "ETHIOPIC": "am ti",
    "GEORGIAN": "ka",
    "GREEK": "el",
    "GUJARATI": "gu",
    "GURMUKHI": "pa",
    "HANGUL": "ko",
    "HEBREW": "he",
    "HIRAGANA": "ja",
    "KANNADA": "kn",
    "MALAYALAM": "ml",
    "MYANMAR": "my",
    "ORIYA": "or",
    "SINHALA": "si",
    "TAMIL": "ta",
    "TELUGU": "te",
    "THAI": "th",
}
_SAME_AS = {"KATAKANA": "HIRAGANA", "IDEOGRAPHIC": "CJK", "MODIFIER": ""}
_GREEK_SYMBOL = re.compile(r"(?<![Ͱ-Ͽἀ-῾])[Α-Ωα-ωϕϵ\u00b5\u2126]{1,2}(?![Ͱ-Ͽἀ-῾])")
_EMPTY_BRACKETS = re.compile(r"""[(“«「]\W*[)”»」]|(?<!\S)(["']) \1""")


def runs(text: str, languages: Sequence[str]) -> list[tuple[str, str]]:
    """Returns the text in runs, each with the first of the languages that can read it.

    Words that none can read are left out.
    """
    readers = _readers(text, languages)
    if set(readers.values()) <= {languages[0]}:
        return [(text, languages[0])]
    starts = [(next(group), reader) for reader, group in itertools.groupby(readers, readers.get)]
    cuts = [0, *(start for start, _ in starts[1:]), len(text)]
    found: list[tuple[str, str]] = []
    for (_, reader), (start, end) in zip(starts, itertools.pairwise(cuts), strict=True):
        run = text[start:end] if reader else _around_letters(text[start:end])
        language = reader or languages[0]
        if found and found[-1][1] == language:
            run = found.pop()[0] + run
        found.append((_EMPTY_BRACKETS.sub(" ", run), language))
    return found


def is_unreadable(text: str, languages: Sequence[str]) -> bool:
    """Returns whether the text has letters, and none that any of the languages can read."""
    return set(_readers(text, languages).values()) == {None}


def _readers(text: str, languages: Sequence[str]) -> dict[int, str | None]:
    """Returns the language that reads each letter, by the letter's place in the text."""
    scripts = {at: script for at, each in enumerate(text) if (script := _script(each))}
    counts_as = {}
    if "HIRAGANA" in scripts.values():
        counts_as["CJK"] = "HIRAGANA"  # beside kana, Chinese characters are Japanese
    if "GREEK" not in map(_script, _GREEK_SYMBOL.sub("", text)):
        counts_as["GREEK"] = "LATIN"  # any voice can say π or Δ
    readers = {each: _reader(counts_as.get(each, each), languages) for each in {*scripts.values()}}
    return {at: readers[script] for at, script in scripts.items()}


def _reader(script: str, languages: Sequence[str]) -> str | None:
    readers = languages if script == "LATIN" else _LANGUAGES.get(script, "").split()
    return next((each for each in languages if each in readers), None)


@functools.lru_cache(maxsize=4_096)
def _script(character: str) -> str:
    """Returns a letter's script, or nothing for any other character."""
    if not character.isalpha():
        return ""
    name = unicodedata.name(unicodedata.normalize("NFKC", character)[0], "UNNAMED")
    script = re.split("[ -]", name)[0]
    return _SAME_AS.get(script, script)


def _around_letters(text: str) -> str:
    """Returns what lies before the first letter and after the last, such as a number or a stop."""
    inside = [at for at, each in enumerate(text) if unicodedata.category(each)[0] in "LM"]
    return f"{text[: inside[0]]} {text[inside[-1] + 1 :]}"
