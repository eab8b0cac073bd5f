"""Reads signs: it tells which one an ASCII character stands for, and what a voice should call it.

A sign whose meaning is not certain is called by its plain name, such as "dash".
"""

import functools
import re
import unicodedata
from collections.abc import Callable, Sized
from decimal import Decimal

_Replacement = str | Callable[[re.Match[str]], str]
Rewrites = list[tuple[str, _Replacement]]
Rules = list[tuple[re.Pattern[str], _Replacement]]

SENTENCE_STOPS = ".?!。？！"

# espeak is silent on most of these in some languages, and reads the rest badly.
_LANGUAGES = ("en", "de", "es", "fr", "it", "pt")
_NAMES = {
    "<": "less than, kleiner als, menor que, inférieur à, minore di, menor que",
    ">": "greater than, größer als, mayor que, supérieur à, maggiore di, maior que",
    "≤": "less than or equal to, kleiner oder gleich, menor o igual que, inférieur ou égal à, "
    "minore o uguale a, menor ou igual a",
    "≥": "greater than or equal to, größer oder gleich, mayor o igual que, supérieur ou égal à, "
    "maggiore o uguale a, maior ou igual a",
    "=": "equals, gleich, igual a, égale, uguale a, igual a",
    "≠": "not equal to, ungleich, distinto de, différent de, diverso da, diferente de",
    "≈": "approximately, ungefähr, aproximadamente, environ, circa, aproximadamente",
    "±": "plus or minus, plus minus, más o menos, plus ou moins, più o meno, mais ou menos",
    "−": "minus, minus, menos, moins, meno, menos",
    "×": "times, mal, por, fois, per, vezes",
    "÷": "divided by, geteilt durch, dividido por, divisé par, diviso, dividido por",
    "^": "to the power of, hoch, elevado a, puissance, elevato a, elevado a",
    "→": "arrow, Pfeil, flecha, flèche, freccia, seta",
    "∞": "infinity, unendlich, infinito, infini, infinito, infinito",
    "⁓": "to, bis, a, à, a, a",  # what a range's hyphen is turned into
    "‒": "dash, Strich, guion, tiret, trattino, traço",  # and a hyphen that may be a minus
    "/": ", Schrägstrich, , barre oblique, , barra",
    "|": "vertical bar",
    "_": "underscore",
    "✓": "check mark",
    "✗": "cross mark",
}
_WORDS = {
    sign: dict(zip(_LANGUAGES, names.split(", "), strict=False)) for sign, names in _NAMES.items()
}
_SHORT_NAMES = {"*": "asterisk", "/": "slash", "\\": "backslash", "#": "hash", "°": "degrees"}
_OTHERS = "*#%‰‱&@§\\°©®™№♯♭♀♂↗↘"

_SPELLINGS = {"<=>": "↔", "<->": "↔", "<=": "≤", ">=": "≥", "!=": "≠", "!==": "≠", "=/=": "≠"}
_SPELLINGS |= {"==": "=", "===": "=", "~=": "≈", "+/-": "±", "->": "→", "-->": "→", "=>": "→"}
_SPELLINGS |= {"<- ": "← ", "<> ": "≠ ", "⩽": "≤", "⩾": "≥", "⇒": "→", "➔": "→", "➡": "→"}
_SPELLINGS |= dict.fromkeys("✔✅☑", "✓") | dict.fromkeys("✘❌", "✗")
_SPELLINGS |= {"➕": "+", "➖": "−", "➗": "÷", "✕": "×", "✖": "×", "‐": "-", "‑": "-"}
_SPELLING = re.compile("|".join(map(re.escape, sorted(_SPELLINGS, key=len, reverse=True))))
# Signs that have a plainer form in Unicode's own tables.
_VARIANT = re.compile(
    r"(?P<power>[⁺⁻]?[⁰¹²³⁴-⁹ⁿ]+)|(?P<part>[¼-¾⅐-⅞])|[℃℉＃-＆＊＋－／＜-＞＠＾～]"
    r"|[\uff10-\uff19\uff21-\uff3a\uff41-\uff5a\U0001d400-\U0001d7ff]"  # wide or styled letters
)

_CURRENCY = "[$€£¥₹]"
NUMBER = r"\d+(?:,\d{3})*(?:\.\d+)?"
_AMOUNT = rf"[-−]?{_CURRENCY}?{NUMBER}"
_LETTER = r"(?<![\w'’])[a-z]\d?\b(?!['’]|-[^\W\d]{2})"  # a variable, unlike that of "5-a-day"
_WORD_START = r"(?<![^\W\u3040-\u9fff])"  # Chinese and Japanese put no space before a number
_OPERATOR = r"[-−+×÷^=≠<>≤≥]"
_CALENDAR = (
    r"\b(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?|Jan(?:uary)?|May"
    r"|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?"
    r"|(?:Nov|Dec)(?:ember)?)\b"
)
_ASKING = r"\b(?i:what is|what['’]s|calculate|compute|solve)"
_LABEL = r"\b(?:Step|Day|Week|Option|Item|Level|Phase|Part|Room|Chapter)"
# What comes after these words decides how a sign is read, so a phrase must not end with them.
UNDECIDED = rf"""
    (?<!\S)[^\w\s.,;:!?]+(?:\ \w+)? | {_LETTER}(?<!a) | \d[^\w\s.,;:!?]+ | [²³¼-¾⅐-⅞)] | =[^.,;:!?]*
  | &[lg]t; | \d! | \b(?i:what|dial|press)
  | \d\ (?:is|equals) | \ [-–]\ \S*\d(?:\ \w+){{1,2}} | (?-x:{_ASKING}) | {_LABEL} | {_CALENDAR}
"""

_BETWEEN_NUMBERS = re.compile(
    rf"{_WORD_START}(?<![.,])(?P<left>{_AMOUNT})"
    rf"(?P<unit> ?(?:[%°][CF]?|{_CURRENCY}|[^\W\d]{{1,3}}))?"
    rf"(?P<gap> ?)(?P<dash>[-–])(?P=gap)(?=(?P<right>{_AMOUNT})(?P<rest>.{{0,32}}))"
)
_YEARS = r"(?:1\d|20)\d\d-(?:1\d|20)?\d\d"
_NOT_A_UNIT = r"(?:is|and|or|equals|gives|makes|plus|minus|times|to|then|first|in|for)\b"


def is_sign(character: str) -> bool:
    return character in _NAMES or character in _OTHERS or _is_symbol(character)


def _is_symbol(character: str) -> bool:
    return unicodedata.category(character) in ("Sm", "Sc")


def respelt(text: str) -> str:
    """Returns the text with one spelling for each sign: `<=` and `⩽` become `≤`."""
    return _SPELLING.sub(lambda found: _SPELLINGS[found[0]], _VARIANT.sub(_plain, text))


def _plain(found: re.Match[str]) -> str:
    is_footnote = found.string[: found.start()][-4:].isalpha() and found.start() > 3
    lead = "" if not found.lastgroup else "^" if found["power"] and not is_footnote else " "
    return lead + unicodedata.normalize("NFKC", found[0]).replace("⁄", "/")


def _value(amount: str) -> Decimal:
    return Decimal(re.sub(rf",|{_CURRENCY}", "", amount.replace("−", "-")))


def _hyphen(found: re.Match[str]) -> str:
    """Reads a hyphen between two numbers as a minus, a range, or just a dash."""
    before, rest, gap = found.string[: found.start()][-16:], found["rest"], found["gap"]
    left, right, unit = _value(found["left"]), _value(found["right"]), found["unit"] or ""
    same_unit = bool(unit) and rest.startswith(unit)
    rest = rest.removeprefix(unit)
    result = re.match(rf"( ?= ?| is | equals |(?: \w+){{1,2}} )({_AMOUNT})", rest)
    stated = result and result[1].strip() in ("=", "equals", gap and "is")
    counted = re.match(rf" ?[%°]|(?! {_NOT_A_UNIT}) ?[^\W\d]", rest)
    is_span = left < right and bool(counted)
    if not gap and (re.search(r"\d-$", before) or re.match(r"-\w", rest)):
        sign = "−" if "=" in rest else "-"  # else it is a code or a date
    elif (
        (result and (gap or result[1] == " is ") and _value(result[2]) == left - right)
        or (result and stated and (_value(result[2]) < 0) == (left < right))
        or re.search(rf"[\w)]{gap}[−+×÷^]{gap}\(?$", before)
        or (re.search(rf"{_ASKING} $", before) and not is_span)
        or re.match(rf"\)?{gap}[+×÷^]{gap}[\d(]| ?= ?(?:\?|[a-z]\b)| - \d.*=", rest)
    ):
        sign = "−"
    elif unit and not same_unit and (unit.strip().isalpha() or gap):
        sign = "‒"
    elif re.match(r"(?::\d\d)? ?(?i:[ap][.-]?m)\b", rest) or (found["dash"] == "–" and not gap):
        sign = "⁓"
    else:
        measured = same_unit or not found["right"][0].isdigit()
        is_code = right > 100 and found["right"][-1] != "0"  # such as a booking's, 4821-7733
        spans = (measured or counted) and not (gap and re.search(rf"{_LABEL} $", before))
        years = re.fullmatch(_YEARS, f"{left}-{right}") and (left < right or not gap)
        sign = "⁓" if years or (left < right and (spans or not (gap or is_code))) else "‒"
    return found["left"] + unit + (sign if sign == "-" else f" {sign} ")


def _dashes_before_letters(found: re.Match[str]) -> str:
    """Reads "a-z" and "seat 14-c" as they are written, in a phrase with no other arithmetic."""
    return re.sub(rf"(\d|{_LETTER})-(?=(?!a \w){_LETTER})", r"\1 ‒ ", found[0])


# These turn each character that has several meanings into the sign that it stands for.
READINGS: Rewrites = [
    (rf"(\d|\)|{_LETTER}) ?\* ?(?=[\w(−-])| ?\* (?=\d|\(|{_LETTER})", r"\1 × "),
    (r"(?<=\d)~(?=\d)", " ⁓ "),
    (rf"~ ?(?=[-−.]?\d|{_CURRENCY})", "≈"),
    (r"(?<=\d) ?· ?(?=\d)", "⋅"),
    (r"(\d[eE]|UTC|GMT)-(?=\d)", r"\1−"),
    (rf"({_LETTER})--(?!\w)", r"\1 − −"),
    (rf"({_CALENDAR}) ?[-–] ?(?={_CALENDAR})", r"\1 ⁓ "),
    (_BETWEEN_NUMBERS.pattern, _hyphen),
    (rf"{_WORD_START}(?<![)%°-])[-–](?=\.?\d|{_CURRENCY}|[(∞√π])", "−"),
    (rf"({_OPERATOR} ?|\()-(?={_LETTER})", r"\1−"),
    (r"^[^+=<>≤≥×÷^]*$", _dashes_before_letters),
    (r"(\([^()]*[\w ][-−+×÷^][ \d][^()]*\)|\(−?\d+\)) - (?=[\d(])", r"\1 − "),
    (rf"({_LETTER}|\d[a-z]\b) ?[-–] ?(?=[\d(]|(?!a \w){_LETTER})", r"\1 − "),
    (rf"(\d) ?[-–] ?(?=\(−?\d|(?!a \w){_LETTER})", r"\1 − "),
    (r"=(?: \w+ [-–−+×÷/](?= ))+", lambda found: re.sub("[-–]", "−", found[0])),
    (rf"(?<!\S)[-–] (?=\w+ =)|^[-–] (?=(?!a \w){_LETTER})", "− "),
    (r"\b(AB|[A-DO]|Rh)-(?![\w-]| (?:and|or) \w+-\w)", r"\1 −"),
    (rf"(?<!\S)-(?=-?[a-z])|(?<=(?<!\S)-)-(?=[a-z])|(?<!\S)[-–] (?=\d|{_CURRENCY})", " ‒ "),
]
_RULES = [(re.compile(pattern), replacement) for pattern, replacement in READINGS]
# A date's slashes are not said.
_CANDIDATE = re.compile(r"\d+/\d+/\d+|[^\w\s]|_")


def written_out(text: str, language: str, rules: Rules = _RULES) -> str:
    """Returns the text with its signs in words. The default rules do for any language."""
    for pattern, replacement in rules:
        text = pattern.sub(replacement, text)
    return _replaced(text, lambda sign: _WORDS.get(sign, {}).get(language))


def audible(text: str, phonemes: Callable[[str], Sized]) -> str:
    """Returns the text with an English name for each sign that a phonemiser would pass over."""

    @functools.cache
    def name(sign: str) -> str | None:
        if len(sign) > 1 or not is_sign(sign):
            return None
        if sign not in "⁓‒✓✗" and len(phonemes(f"1 {sign} 1")) > len(phonemes("1 1")):
            return sign  # it is said, though perhaps only with a space on each side
        english = _WORDS.get(sign, {}).get("en") or _SHORT_NAMES.get(sign)
        return english or unicodedata.name(sign).lower()

    return _replaced(text, name)


def _replaced(text: str, name: Callable[[str], str | None]) -> str:
    spaced = _CANDIDATE.sub(lambda sign: f" {word} " if (word := name(sign[0])) else sign[0], text)
    return tidied(spaced)


def tidied(text: str) -> str:
    """Returns the text with single spaces, and none before a stop."""
    return re.sub(r" (?=[.,;:!?](\s|$))", "", " ".join(text.split()))
