"""Turns a standing request into a plain question about one frame.

Asked as it was worded, a small model's scores hardly tell a frame with the thing from one without.
These are rules for English, since such a model, set to reword "tell me when the kettle boils",
asks whether there is a kettle. A request that they do not fit is quoted.
"""

import re

from antiphon_gateway.conversation.watch.intent import after_stop
from antiphon_gateway.conversation.watch.phrases import TELL, WATCH, WHEN, any_of, plain
from antiphon_protocol.link import Question

_QUOTED_CHARS = 400

_HERE = r"(?:here|there|around|back|home|visible|present|in (?:view|sight|(?:the )?(?:frame|shot)))"
_PLACE = r"(?:at|on|in|by|near|under|behind|outside|inside|next to) .+"
_SEE = r"(?:see|spot|notice|detect)"
_ARRIVES = any_of(
    r"(?:appear|arriv|approach|enter|return|land|come)(?:e?s|e?d|e)?(?: the \w+)?",
    r"(?:show|turn|pull)(?:s|ed|n)? up(?: .+)?",
    r"(?:comes?|walks?|gets?|flies|fly|drives?) (?:in|by|past|back|here|home|into .+)",
    rf"(?:is|are) (?:out )?{_HERE}",
)
_LEAVES = any_of(
    r"(?:leaves?|ha(?:s|ve) left)(?: .+(?:room|house|frame|view|desk|bed|yard|garden|kitchen))?",
    r"(?:ha(?:s|ve) )?(?:disappear|vanish)\w*(?: from .+)?|(?:is|are|has|have) (?:gone|missing)",
    r"(?:goes|go|flies|fly) away|(?:wander|walk|drive|run|move)s? (?:away|off)",
)
_KNOWN = r"(?:(?:the|my|our)(?: (?!has\b|is\b)\w+){1,2}?|every(?:one|body)|i|it)"  # not "a worker"
_TAIL = any_of(
    r"[,;:](?! (?:an?|or|and) )| (?:so|because|but|or not|then|thanks|thank you)\b",
    r" (?:please|okay|yet|any ?more|again|right away|immediately|straight away)\W*$",
)

# What is waited for, as a statement. The first form that fits a sentence is taken.
_CONDITIONS = {
    rf".*?\b{TELL}\b[\w ]{{0,20}}?,? {WHEN} (.+)": r"\1",
    rf".*?\b{WHEN} (.+?),? (?:\w+ you |i (?:would )?)?(?:please )?(?:then )?{TELL}\b.*": r"\1",
    rf".*?\b{WATCH}\b.*? for (.+)": r"there is \1",
    rf".*?\b{TELL} (?:about|of|to) (.+)": r"there is \1",
    rf".*?\b{WHEN} (.+)": r"\1",
    rf"(?:(?:is|are) there|(?:(?:do|can) you )?{_SEE}) (.+)": r"there is \1",
    rf"(is|are) (.+?) ((?:out )?{_HERE}|{_PLACE}|\w+ing .+|\w+)(?: yet)?": r"\2 \1 \3",
    r"(has|have) (.+?) (\w+)(?: yet)?": r"\2 \1 \3",
    r"(?:does|do) (.+)": r"\1",
    rf"((?:any|some)(?:one|body) {_PLACE})": r"there is \1",
    r"([a-z]+(?: [a-z]+)?(?: (?:or|on|at|in) .+)?)": r"there is \1",
    r"((?:an?|any|the|my)(?: [a-z-]+){1,6})": r"there is \1",
}
# Statements that something is absent, with their opposites. A small model says "yes" to "is there
# no cat?" when there is one. Any other denial, as in "a person with no helmet", is left in.
_ABSENCES = {
    r"(?:nobody|no[ -]one) (.+?)(?: left)?": r"someone \1",
    r"nothing (.+)": r"something \1",
    r"there is (?:nobody|no[ -]one)(?: left)?(.*)": r"there is someone\1",
    r"there is nothing(?: left)?(.*)": r"there is something\1",
    r"there (?:is|are) (?:no(?: more| longer)?|not) (.+?)(?: left\b(.*))?": r"there is \1\2",
    rf"you (?:can |do )?(?:not|no longer) {_SEE} (.+)": r"there is \1",
    rf"({_KNOWN}) {_LEAVES}": r"there is \1",
    rf"({_KNOWN}) (is|are|am) (?:not|no longer) (.+)": r"\1 \2 \3",
    rf"(i) stop (\w+ing\b.*)|({_KNOWN}) stops (\w+ing\b.*)": r"\1\3 is \2\4",
    rf"({_KNOWN}) stop (\w+ing\b.*)": r"\1 are \2",
}
# Actions, with the states that they leave. One frame shows a state far better than an action.
_THING = r"(?:an?|the|some) (?:\w+ ){0,3}?(?!(?:on|off|up|down|away|out|back)\b)\w+"
_TO_US = r"(?: here| (?:up )?(?:to|at|in front of) (?:the camera|you))?"
_PUTS, _SHOWS = r"(?:put|place|drop|leave)s?", r"(?:(?:show|bring|deliver)s?|holds? up)"
_MOUNTS = r"(?:get|jump|climb|hop|step|land)s? (?:up )?on(?: ?to)?"
_RESULTS = {
    rf"a person {_PUTS} ({_THING}) ((?!.*camera){_PLACE})": r"there is \1 \2",
    rf"a person (?:{_PUTS}(?= an? )|{_SHOWS}) ({_THING}){_TO_US}": r"there is \1",
    rf"(.+?) {_MOUNTS} (the .+)": r"\1 is on \2",
}


def question_for(request: str) -> Question:
    words = plain(request)
    words = after_stop(words) or words
    sentences = re.findall(r"[^.!?\s](?:[^.!?]|\.\d)*", words)
    if (clause := _reworded(_CONDITIONS, *sentences)) is None:
        return Question(f'I asked: "{request[:_QUOTED_CHARS]}" Is that so in this image?')
    clause = re.split(_TAIL, clause)[0]
    if named := re.search(rf"\b(?:{WATCH}(?: on| for)?|waiting for) ((?:the|my|an?) \w+)", words):
        clause = re.sub(r"^(?:it|he|she|they)\b(?! (?:is |st\w+ )?(?:rain|snow))", named[1], clause)
    opposite = _reworded(_ABSENCES, clause)
    return Question(_asking(opposite or clause), wants_no=opposite is not None)


def _reworded(forms: dict[str, str], *texts: str) -> str | None:
    matches = ((re.fullmatch(each, text), form) for each, form in forms.items() for text in texts)
    return next((match.expand(form) for match, form in matches if match), None)


def _asking(clause: str) -> str:
    clause = re.sub(r"\bi am\b", "someone is", clause)
    clause = re.sub(r"\b(?:(?:some|any|every)(?:one|body)|i|me|he|she)\b", "a person", clause)
    clause = re.sub(r"\b(?:my|our|your)\b", "the", clause)
    clause = _reworded(_RESULTS, clause) or clause
    if there := re.fullmatch(
        rf"(?:you (?:can |ever )?{_SEE}|there (?:is|are)) (.+?)( {_PLACE})?", clause
    ):
        return _is_there(*there.groups(""))
    if came := re.fullmatch(rf"(.+?) (?:has |have )?{_ARRIVES}", clause):
        return _is_there(came[1])
    if placed := re.fullmatch(rf"(.+?) (?:is|are) ({_PLACE})", clause):
        return _is_there(placed[1], f" {placed[2]}")
    changes = r"is|are|(?:start|begin)s?(?= \w+ing)|(?:turn|become)s?(?= (?!left|right)\w+$)"
    if state := re.fullmatch(rf"(.+?) ({changes}) (.+)", clause):
        verb = "Is" if state[2].endswith("s") or state[1] == "a person" else "Are"
        return f"{verb} {state[1]} {state[3]} in this image?"
    return f"Does this image show that {clause}?"


def _is_there(thing: str, place: str = "") -> str:
    name = re.sub(r"^(?:an?|the|any|some) ", "", thing)
    is_plural = re.fullmatch(r"(?:\w+ ){0,2}(?:\w+[^sui\W]s|people|children|men|women)", name)
    if is_plural and not re.match("an? ", thing):
        return f"Are there {name}{place} in this image?"
    if thing.startswith("the "):
        thing = f"{'an' if name[0] in 'aeiou' else 'a'} {name}"
    return f"Is there {thing}{place} in this image?"
