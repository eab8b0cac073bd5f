"""Finds what a user's words ask of a watch. The rules are for English, and a little Chinese.

They are rules, and no model, so that a spoken turn does not wait for them. A checkpoint that reads
requests itself needs only `Intent.STOP`.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto

from antiphon_gateway.conversation.watch.english.phrases import (
    NOT_MISS,
    TELL,
    TELL_ME,
    WATCH,
    WHEN,
    any_of,
    plain,
)


class Intent(Enum):
    STOP = auto()
    STANDING = auto()  # "tell me when the kettle boils"
    NARRATE = auto()  # "describe what happens"
    RECALL = auto()  # "what happened earlier?"
    CHECK = auto()  # "is anyone at the door?"
    OPEN = auto()  # "what do you see?"
    OTHER = auto()


def _rule(*choices: str) -> re.Pattern[str]:
    return re.compile(any_of(*choices))


_FILLERS = r"please|ok|okay|hey|hi|oh|now|and|so|just|alright|actually|thanks|thank you"
_GAP = r"(?:(?![.!?] )\W)*"  # if it crossed sentences, each would read all those after it again
_START = rf"(?:^|[.!?] ){_GAP}(?:(?:{_FILLERS}|(?:can|could|would|will) you)\b{_GAP})*"
_EARLIER = r"\b(?:earlier|ago|so far|just now|while i was)\b"
_PAST = any_of(
    rf".*{_EARLIER}|(?:did|was|were|you saw|you have seen)\b",
    r"(?:\w+ ){1,3}(?<!s )(?<!are )(?:came\b|was\b|\w{3,}ed\W*$)",
)
_STOP = _rule(
    r"\b(?:stop|quit|no more) (?:watch|look|alert|narrat|tell|notify|warn|monitor)\w*",
    r"\b(?:stop|no more) (?:the )?(?:commentary|alerts)",
    rf"\b(?:do not|no need to) {TELL}\b(?!.* (?:unless|until)\b)",
    rf"{_START}(?:never ?mind|forget (?:it|that)|cancel(?: that| it| the \w+)?)(?:\W*$|[,.])",
)
_ASKS_WHEN = r"(?:is|was|did|does|do|will)\b"
_TOLD_NOW = r"(?:wh\w+|how|an?|the|about the|some\w*|more|your)\b"  # "if you can, tell me a joke"
_SOMEONE_ELSE = rf"\b{WHEN} (?!you\b)(?:\w+ ){{1,4}}$"  # "when the kids stop watching TV"
_RULES = {
    Intent.NARRATE: _rule(
        r"\b(?:what|whatever|anything|something)(?: \w+)? (?:happens|changes)\W*$",
        rf"{_START}(?:watch|monitor|keep an eye on) (?:the|my)(?: \w+){{1,2}}(?: for me)?\W*$",
        r"\b(?:narrate|commentary|commentate)\b|^\W*keep me (?:posted|updated|informed)\W*$",
    ),
    Intent.STANDING: _rule(
        rf"\b{TELL}\b[\w ,]{{0,20}}?\b{WHEN} (?!{_PAST})",
        rf"{_START}(?:{WHEN}|should an?\w*) (?!{_ASKS_WHEN}).*\b{TELL}\b(?! {_TOLD_NOW})",
        rf"{_START}(?!wh|how)[\w ]+ (?:at|on|in|by|near) [\w ]+[,?] {TELL_ME}\W*$",
        rf"\b{NOT_MISS} (?:the|my|an?)\b|\b(?:so|you|mind) {WATCH}(?: out)? for\b",
        r"\b(?:alert|warn|notify) (?:me|us)\b",
        rf"{_START}{WATCH}\b",
        r"(?:时|就|的话).*(?:告诉|提醒|通知)我",
    ),
    Intent.RECALL: _rule(
        r"\b(?:what(?:'s| has)? happened\b(?! in (?:this|the))|anything happen(?:ed)?\b)",
        r"\b(?:you (?:saw|have seen)|have you (?:seen|noticed)|summari[sz]e what|recap)\b",
        rf"{_START}(?:did (?:you (?:see|notice)|i miss|any\w+|some\w+|my)|were there)",
        rf"{_START}was (?:there|any)",
        rf"{_START}(?:who (?:came|was (?:at|here|there))|when did my)\b",
        rf"{_START}(?:wh\w+|how|did|was|were|has|have|{TELL})\b.*{_EARLIER}",
        r"(?:刚才|之前).*(?:什么|吗)",
    ),
    Intent.CHECK: _rule(
        rf"{_START}(?:is|are|has|have|does)\b(?! (?:you|i|we|an? \w+ (?:day|one|night))\b)",
        rf"{_START}(?:do you see|see (?:any|an?)|anyone|anybody|did (?:i|we) leave)\b",
    ),
    Intent.OPEN: _rule(
        rf"{_START}(?:what|who|whom|whose|where|which|why|how|when {_ASKS_WHEN})\b",
        rf"{_START}(?:describe|explain|read|count|tell|name|list|identify|translate|solve|did)\b",
        rf"{_START}(?:calculate|work out|write|compare|ask|make|turn|generate|create|render)\b",
        rf"{_START}(?:draw|paint|sketch|restyle)\b",
        rf"^\W*(?:(?:{_FILLERS}|hello|bye|goodbye|great|good|yes|no)\b\W*)+$",
        r"什么|多少|怎么|描述",
    ),
}

_HARD = _rule(
    r"\b(?:why|how (?:do|does|did|can|could|would|should|to)|explain|solve|calculate|work out)\b",
    r"\b(?:prove|translate|compare|analy[sz]e|recipe|history of|in detail|step by step)\b",
    r"\b(?:(?:big|bigger|larger|smarter|other) model|expert)\b",
    r"为什么|解释|计算|翻译",
)
_REDO = _rule(
    rf"{_START}(?:make|turn|draw|paint|render|restyle|redraw|convert|show)\b", "[把将变画]"
)
_STYLE = _rule(
    r"\b(?:cartoon|anime|restyle|comic|in the style of)\b", "卡通|漫画|动漫|风格|变成|画成"
)
_SCENE = _rule(
    r"\b(?:this|what you see|the scene|me into|it into)\b", "看到|画面|当前|现在|场景|镜头"
)
_DRAW = _rule(
    rf"{_START}(?:draw|paint|sketch)\b",
    rf"{_START}(?:generate|create|make|render)\b.{{0,30}}\b(?:picture|image|photo|drawing)\b",
    r"画[一个只张幅]|生成.{0,12}图",
)


def intent_of(text: str) -> Intent:
    text = plain(text)
    if (rest := after_stop(text)) is not None:  # unless a new request follows
        return Intent.STANDING if _RULES[Intent.STANDING].search(rest) else Intent.STOP
    return next((intent for intent, rule in _RULES.items() if rule.search(text)), Intent.OTHER)


def after_stop(words: str) -> str | None:
    """Returns what follows the clause that ends the last request, if these plain words have one."""
    stop = _STOP.search(words)
    if stop is None or re.search(_SOMEONE_ELSE, words[: stop.start()]):
        return None
    return "".join(re.split(r"[.,;!]| and | but ", words[stop.end() - 1 :], maxsplit=1)[1:])


def is_hard(text: str) -> bool:
    return bool(_HARD.search(plain(text)))


def picture_work(texts: Sequence[str]) -> str | None:
    """Returns the kind of picture that a text asks for. Merely to speak of one is not to ask."""
    texts = [*map(plain, texts)]
    if any(_REDO.search(each) and _STYLE.search(each) and _SCENE.search(each) for each in texts):
        return "edit"
    return "image" if any(map(_DRAW.search, texts)) else None
