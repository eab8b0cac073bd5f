"""Spells out the numbers that name something: codes, telephone numbers, rooms and postcodes.

A number is a code if it has the shape of one, or if the words before it say so.
"""

import itertools
import math
import re

from antiphon_engine.text.english import UNIT

CONTEXT_CHARS = 160  # how far back a cue counts

_CODE_NOUN = (
    r"(?:pass|post|zip|bar)?codes?|pins?|otp|password|zip|id|reference|extension|cv[cv]|iban|isbn"
    r"|(?:your|my|our|his|her|their|(?:tele)?phone|mobile|cell|fax|contact|emergency|order|flight"
    r"|room|account|card|ticket|booking|reservation|confirmation|tracking|serial|policy|case|claim"
    r"|invoice|customer|member(?:ship)?|passport|licen[cs]e|security|routing)(?:['’]s)? numbers?"
    r"|c[oó]digo|codice|\w*nummer|num[eé]ro de t[eé]l[eé](?:phone|fono)"
)
_LABEL = (
    r"rooms?|flights?|gate|suite|apartment|ticket|invoice|booking|account|fax"
    r"|(?:card|account|number|phone|visa|one),?(?: \w+)? end(?:ing|s)(?: in| with)?"
    r"|dial(?:l?ing|l?ed)?|last (?:\w+ )?digits(?: are)?"
    r"|(?:apt|ext|ref|tel)\.?|chambre|zimmer|habitación|vol|flug|vuelo"
)
_CALL = r"call(?:ing|ed)?|ring|phone|text"
_IS = r"(?:is|are|was|be|ist|est|es|è|é|lautet|(?:changed|set|reset) to)(?: now| still)?"
# What may lie between a cue and its number: a mark, the codes before it, an airline's letters.
_LEAD_IN = (
    r"[ :#\"“'(]*(?:(?:number|no\.)[ :]*)?"
    r"(?:[\d -]{3,}(?:,|,? and|,? or) )*(?-i:[A-Z][A-Z\d]{1,3} ){0,2}$"
)
_SUBJECT = r"(?:,? (?:for|of|on|to|at|in|from|as|that|which|you|we|i|de|für)\b[^.!?;]{0,48}?)?"
_NAMED = re.compile(
    rf"\b(?:(?:{_CODE_NOUN})(?:['’]s|{_SUBJECT}(?:,?(?: will| has been| was)? {_IS}|:))?|{_LABEL}"
    rf"|(?:{_CALL}|reach(?:ed)?|contact)(?: [\w'’]+){{0,4}} (?:at|on)){_LEAD_IN}",
    re.IGNORECASE,
)
# These cues are weaker, since a quantity may follow them too: "order 500 pens".
_PERHAPS_NAMED = re.compile(
    rf"\b(?:(?P<call>{_CALL})|order|enter|(?:room|flight|order) {_IS}){_LEAD_IN}", re.IGNORECASE
)
_THE_NUMBER = re.compile(rf"\bnumber(?:{_SUBJECT} {_IS})?{_LEAD_IN}", re.IGNORECASE)
_MENTION = re.compile(rf"\b(?:{_CODE_NOUN}|{_LABEL}|call|dial)\b", re.IGNORECASE)
_BEFORE_ITS_NAME = re.compile(
    rf" is (?:your|the)(?: [\w-]+){{0,2}} (?:{_CODE_NOUN})\b", re.IGNORECASE
)
_TOWN_AND_STATE = re.compile(r"[a-z], [A-Z]{2} $")
_STARTS_SENTENCE = r"(?:^|[.!?:] )"
_ANSWER = re.compile(
    rf"(?:{_STARTS_SENTENCE}|\b(?:(?:it|that|one)(?:['’]s| {_IS})|again|repeat|use|enter),?)"
    rf"{_LEAD_IN}",
    re.IGNORECASE,
)
_ABOUT_QUANTITY = re.compile(
    r"\b(?:how (?!do|can)\w+|number of|total|costs?|price|fee|balance|population|years?|when"
    r"|times|plus|minus|divided|squared|sum|prime)\b|\d ?[+×*^÷=]| x \d",
    re.IGNORECASE,
)

_POSTCODE = r"[A-Z]{1,2}\d[A-Z\d]?[ ]\d[A-Z]{2}|[A-Z]\d[A-Z][ ]\d[A-Z]\d"  # British, Canadian
_PLURAL = r"(?!(?:is|was|has|as|its|this|plus|thanks|does|unless)\b)[a-z]+[^\Wsu]s|people|children"
_CANDIDATE = re.compile(
    rf"""(?<![\w$€£¥₹+−/])(?<!\d[.,:])(?<!\w-)
        (?: {_POSTCODE} | \d+(?:\.\d{{2,}}){{2,}}
          | \+?(?:\(\d+\)\ ?)? (?:[A-Z]{{1,4}}-)* [A-Z]*\d[A-Z\d]*
            (?: -(?:[A-Z]*\d[A-Z\d]*|[A-Z]{{1,4}}) | \ ?\(\d+\)\ ?\d+
              | (?<=\d)\ (?!\d\d?\ (?:{_PLURAL}|[ap]\.?m)\b)\d+ )*
        )(?![\w/]|[.,:]\d)""",
    re.VERBOSE,
)
_CODE_SHAPE = re.compile(
    rf"""(?:\+\d{{1,3}}[ -]|1[ -])? (?:\(\d{{3}}\)\ ?\d{{3}}[-. ]|\d{{3}}([-. ])\d{{3}}\1)\d{{4}}
      | (?:\d{{3}}|\d{{5}}|\d{{3}}-\d\d)-(?!\d\d00)\d{{4}}  # but 500-1000 is a range
      | \+(?:[-. ()]*\d){{8,}} | \(?0\d(?:\d+|(?:[-. ()]*\d){{4,}})
      | (?!19|20)\d{{4}}(?:[ -]\d{{4}}){{3}}  # a card's number, but not four years
      | {_POSTCODE} | [A-Z]{{2}}\d{{3,}} | (?=.*[A-Z])(?:\D*\d){{5}}.*
    """,
    re.VERBOSE,
)
_DATE_OR_MEASURE = re.compile(
    rf"\d\d?([-.])\d\d?\1(?:19|20)\d\d|(?:19|20)\d\d([-.])\d\d?\2\d\d?(?:T\d+)?"
    rf"|[\d -]+(?:{UNIT}|[KM]|[AP]M)|(?:USD|EUR|GBP|\d+X)\d+"
)
_MEASURED = re.compile(
    rf" ?(?:[%°$€£¥₹+×÷^=]|(?:{UNIT}|[ap]\.?m|per|each|an? (?:night|day|month|year)|square|feet"
    rf"|percent|thousand|[mb]illion|dollars|euros|pounds|yen|miles|minutes|hours)\b)"
)
_COUNTED = re.compile(rf" (?:{_PLURAL})\b")
_CLAUSE_END = re.compile(r"[\"”')]*(?:[.,;!?]|$| (?:and|or|if|to|for|in|now)\b)")
_GAP = "\u00a0"  # no later rule reads across this space, so the L of a code is not liters


def spelt_out(text: str, earlier: str = "") -> str:
    """Returns the text with each code's characters apart. `earlier` is what was said before."""

    def read(found: re.Match[str]) -> str:
        before = f"{earlier} {text[: found.start()]}".lstrip()[-CONTEXT_CHARS:]
        after = text[found.end() :]
        if not _is_code(found[0], before, after):
            return found[0]
        # espeak takes an A for the article, unless a pause follows it.
        spelt = re.sub(rf"\bA(?={_GAP})", "A,", _spelt(found[0]))
        return f"{spelt}," if re.search(r"\bA$", spelt) and after.startswith(" ") else spelt

    return _CANDIDATE.sub(read, text)


def _is_code(written: str, before: str, after: str) -> bool:
    digits = sum(map(str.isdigit, written))
    if digits < 3 and not (digits == 2 and len(written) > 5 and re.search(r"\d[A-Z]", written)):
        return False
    if _DATE_OR_MEASURE.fullmatch(written) or _MEASURED.match(after):
        return False
    if _CODE_SHAPE.fullmatch(written) or (digits == 5 and _TOWN_AND_STATE.search(before)):
        return True
    named = _is_named(written, digits, before, after)
    return _is_answer(written, digits, before, after) if named is None else named


def _is_named(written: str, digits: int, before: str, after: str) -> bool | None:
    """Returns whether the number's own sentence calls it a code, or None if it has no cue."""
    is_counted = _COUNTED.match(after)
    if cue := _NAMED.search(before):
        is_range = re.fullmatch(r"(?i)(?:rooms|flights|codes) \d+-\d+", cue[0] + written)
        # In "flight 2381 departs" the next word is a verb, but not in "the code is 1500 lines".
        return not (is_range or (is_counted and re.search(rf"(?:\b(?:{_IS}|at|on)|:) $", cue[0])))
    if cue := _PERHAPS_NAMED.search(before):
        if digits >= 7 or (cue["call"] and _CLAUSE_END.match(after)):
            return True
        is_small_amount = digits < 5 and (is_counted or written.endswith("0"))
        return not (is_small_amount or written.endswith("00"))
    # A phrase may be cut before the name that follows its number.
    if _BEFORE_ITS_NAME.match(after) or (after == " is your" and not written.endswith("0")):
        return True
    return None


def _is_answer(written: str, digits: int, before: str, after: str) -> bool:
    """Returns whether a number with no cue beside it is a code that was asked for or promised."""
    if _COUNTED.match(after) or _ABOUT_QUANTITY.search(_since_last_mention(before)):
        return False
    # A long quantity is nearly always round, or written with commas.
    is_long = digits >= 5 and not written.endswith("00")
    if _THE_NUMBER.search(before):
        return is_long and digits >= 7
    if _MENTION.search(before):
        return bool(_ANSWER.search(before) and (is_long or _CLAUSE_END.match(after)))
    stands_alone = re.search(rf"{_STARTS_SENTENCE}$", before) and re.match(r"[.!?]|$", after)
    return is_long and written.isdigit() and bool(stands_alone)


def _since_last_mention(before: str) -> str:
    """Returns the text from the start of the last sentence that speaks of a code."""
    mentions = [found.start() for found in _MENTION.finditer(before)]
    return before[max(before.rfind(stop, 0, max(mentions, default=0)) for stop in ".!?") + 1 :]


def _spelt(code: str) -> str:
    groups = []
    for part in re.findall(r"[A-Z]{4,}|(?:(?![A-Z]{4})[A-Z]|\d)+", code):
        if part.isalpha() and len(part) > 3:  # a word, as in SAVE2025
            groups.append(part)
        elif lettered := re.fullmatch(r"([A-Z]+)(\d{3,})", part):
            groups += [_GAP.join(lettered[1]), *_groups(lettered[2])]
        else:
            groups += _groups(part)
    return "+" * code.startswith("+") + f",{_GAP}".join(groups)


def _groups(characters: str) -> list[str]:
    """Cuts more than five characters into even groups of at most four, the longer ones last."""
    size = len(characters)
    count = 1 if size <= 5 else math.ceil(size / 4)
    ends = [
        each * (size // count) + max(0, each - count + size % count) for each in range(count + 1)
    ]
    return [_GAP.join(characters[start:end]) for start, end in itertools.pairwise(ends)]
