"""Finds, in a standing request, the statement that is waited for: "the cat is back"."""

import re

from antiphon_gateway.conversation.watch.english.phrases import (
    HERE,
    KIN,
    NOT_MISS,
    PLACE,
    SEE,
    TELL,
    TELL_ME,
    WATCH,
    WHEN,
    any_of,
    reworded,
)

_POLITELY = r"(?:(?:please|then|just|kindly|and|i|we|can|could|would|will|you|really) )*"
_ASIDES = any_of(
    r"^(?:(?:hey|hi|oh|ok|okay|so|please|just)\b\W*)+",
    r"\bif you (?:can|could|would|do not mind),",
    r",? \b(?:please|okay|thanks|thank you|yet|any ?more|again|asap|rn|(?:right )?now)$",
    r" (?:right away|immediately|straight away|for me|lol)$",
    r"\b(?:ever|finally|happen to|still) ",
)
_TAIL = any_of(
    r"[,;:=](?! (?:an?|or|and) )|, or (?:has|is)\b",
    r" (?:so|because|but|or not|then|thanks|thank you)\b",
    rf" {_POLITELY}{TELL_ME}\b",
)
# A sentence that only asks, or that leans on the one before: "Say when you do."
_ADDS_NOTHING = any_of(
    rf"{_POLITELY}{TELL}(?: then)?",
    rf".*\b{WHEN} (?:so|(?:you|it|he|she|they|there|that) (?:do|does|is|are|has|have|can|happens))",
)
_DONE = r"(?:\w{3,}ed|left|gone|come|been|got|shown|fallen|woken|taken|eaten|put|flown)"
_FORMS = {
    rf".*?\b{TELL}\b[\w ]{{0,20}}?,? {WHEN} (.+)": r"\1",
    rf".*?\b{WHEN} (.+?),? {_POLITELY}{TELL}\b.*": r"\1",
    rf".*?\b{WATCH}\b.*? for (.+)": r"there is \1",
    rf".*?\b(?:{TELL} (?:about|of|to|on|(?=any ))|{NOT_MISS} (?!it\b)) ?(.+)": r"there is \1",
    rf".*?\b{WHEN} (.+)": r"\1",
    rf"(?:.*\b{TELL} )?should (?!i\b|we\b)(.+)": r"\1",
    rf"(?:(?:is|are) there|(?:(?:do|can) )?(?:you )?{SEE}) (.+)": r"there is \1",
    rf"(is|are) (.+?) ((?:out )?{HERE}|{PLACE}|\w+ing .+|\w+)": r"\2 \1 \3",
    rf"(?:did \w+ leave|have (?:i|we) left) (.+?) (\w+ing|on|open|lit|out|{PLACE})": r"\1 is \2",
    rf"(has|have) (.+?) ({_DONE}\b.*|\w+)": r"\2 \1 \3",
    r"(?:does|do) (.+)": r"\1",
    r".*?\b(?:waiting (?:for|on)|expecting|looking for) (.+)": r"there is \1",
    rf"(.+?) ?[,=] {_POLITELY}{TELL}\b.*": r"there is \1",
    rf"((?:any|some)(?:one|body) {PLACE})": r"there is \1",
    r"([a-z]+(?: [a-z]+)?(?: (?:or|on|at|in) .+)?)": r"there is \1",
    r"((?:an?|any|the|my)(?: [a-z-]+){1,6})": r"there is \1",
}

_LITTLE_WORD = any_of(
    "is|are|was|has|have|should|will|can|might|and|or|so|but|that|who|if|when|to|of|for|with",
    "at|on|in|by|near|under|out|up|back|here|the|an?|my|our|all|today|tonight",
)
_WORD = rf"(?!{_LITTLE_WORD}\b)[\w'-]+"
# A word in "s" ends a name. It is taken for its verb, unless nothing else could be.
_SINGULAR = rf"{_WORD}(?<![^s']s)\b"
_NAME = any_of(rf"(?:{_SINGULAR} ){{0,2}}(?:{_WORD}(?= are\b|[.,!?]|$)|{_SINGULAR})", _WORD)
_NAMED = [  # what a pronoun stands for, the likeliest first
    rf"\b(?:{WATCH}|eye on|waiting on|expecting|about|for) ((?:the|my|our|an?) {_NAME})",
    rf"\b({KIN})\b(?!')",
    rf"\b((?:the|my|our|that|those|an?) {_NAME})",
    rf"\b(?:for|about|expecting|on) ({_NAME})",
]
# "One" stands for a kind of thing, and so not for whoever has feelings about it.
_KIND = rf"\b(?:(?:love|like|adore|hate)s?|(?:afraid|scared|fond) of) ({_NAME})"
_PRONOUN = any_of(
    r"^(?:it|he|she|they|one)\b(?! (?:is |st\w+ )?(?:rain|snow|get\w* (?:dark|light)|dark))",
    rf"(there is |\b{SEE} )(?:it|him|her|them|one|any)(?=$| {PLACE})",
    r"(?<=s )it(?=$| away| up)",
)


def condition_in(words: str) -> str | None:
    """Returns the condition in these plain words, or None if no rule fits."""
    sentences = [_bare(each) for each in re.findall(r"[^.!?\s](?:[^.!?]|\.\d)*", words)]
    telling = [each for each in sentences if not re.fullmatch(_ADDS_NOTHING, each)]
    if (clause := reworded(_FORMS, *telling)) is None:
        return None
    clause = _bare(re.split(_TAIL, clause)[0])
    before = re.sub(TELL_ME, ".", re.split(rf"\b{WHEN}\b", words)[0])
    ways = [_KIND, *_NAMED] if re.search(r"\b(?:one|any)\b", clause) else _NAMED
    named = next((found[1] for each in ways if (found := re.search(each, before))), None)
    if not named:
        return clause
    named = re.sub(r"^an? ", "the ", named)  # it is known by now
    return re.sub(_PRONOUN, lambda found: (found[1] or "") + named, clause, count=1)


def _bare(sentence: str) -> str:
    for _ in range(2):  # as in "... yet, please"
        sentence = re.sub(_ASIDES, "", sentence.strip())
    return sentence
