"""Turns a standing request into a plain question about one frame.

Asked as it was worded, a small model's scores hardly tell a frame with the thing from one without.
These are rules for English, since such a model, set to reword "tell me when the kettle boils",
asks whether there is a kettle. A request that they do not fit is quoted.
"""

import re

from antiphon_gateway.conversation.watch.english.condition import condition_in
from antiphon_gateway.conversation.watch.english.intent import after_stop
from antiphon_gateway.conversation.watch.english.phrases import (
    HERE,
    KIN,
    PLACE,
    SEE,
    VIEW,
    any_of,
    plain,
    reworded,
)
from antiphon_protocol.link import Question

_QUOTED_CHARS = 400

_COMES = r"(?:comes?|go(?:es)?|walks?|gets?|flies|fly|drives?|steps?|wanders?|sneaks?|runs?)"
_ARRIVES = any_of(
    r"(?:appear|arriv|approach|enter|return|land|come|visit|pass)(?:e?s|e?d|e)?(?: the [\w ]+)?",
    r"(?:show|turn|pull)(?:s|ed|n)? up(?: .+)?|(?:stop|drop|swing)s? by|shows",
    rf"{_COMES} (?:in|by|past|back|here|home|along|a?round)",
    rf"{_COMES} (?:in|into) (?:{VIEW}|(?:the )?(?:picture|room))",
    r"(?:comes?|walks?) (?:out|(?:through|a?round|up|down) the [\w ]+)",
    rf"(?:is|are) (?:out )?{HERE}",
)
_LEAVES = any_of(
    r"(?:leaves?|ha(?:s|ve) left)(?: .+(?:room|house|frame|view|shot|yard|garden|kitchen))?",
    r"(?:ha(?:s|ve) )?(?:disappear|vanish)\w*(?: from .+)?|(?:is|are|has|have) (?:gone|missing)",
    rf"(?:{_COMES}|moves?|pulls?|clears?) (?:away|out of {VIEW})",
    r"(?:wanders?|walks?|drives?|runs?|moves?|flies|fly|swims?|clears?|ha\w+ cleared) off",
    r"(?:go(?:es)?) missing|(?:is|are|gets?) (?:taken(?: away)?|removed|stolen)",
)
_KNOWN = any_of(  # not "a worker"
    r"(?:the|my|our|that|those)(?: (?!has\b|is\b)[\w']+){1,3}?",
    r"every(?:one|body)|i|it|he|she|they",
)
# Statements that something is absent, with their opposites. A small model says "yes" to "is there
# no cat?" when there is one. Any other denial, as in "a person with no helmet", is left in.
_ABSENCES = {
    r"(?:nobody|no[ -]one) (.+?)(?: left)?": r"someone \1",
    r"nothing (.+)": r"something \1",
    r"there is (?:nobody|no[ -]one)(?: left)?(.*)": r"there is someone\1",
    r"there is nothing(?: left)?(.*)": r"there is something\1",
    r"there (?:is|are) (?:no(?: more| longer)?|not) (.+?)(?: left\b(.*))?": r"there is \1\2",
    rf"you (?:(?:can |do )?(?:not|no longer) {SEE}|lose sight of) (.+)": r"there is \1",
    rf"({_KNOWN}) {_LEAVES}": r"there is \1",
    rf"({_KNOWN}) (?:leaves?|ha(?:s|ve) left) ((?:the|my|its) \w+)": r"there is \1 at \2",
    rf"(?:some|any)(?:one|body) (?:takes|removes|steals) ({_KNOWN})(?: away)?": r"there is \1",
    rf"({_KNOWN}) (is|are|am) (?:not|no longer) (.+)": r"\1 \2 \3",
    rf"(i) stop (\w+ing\b.*)|({_KNOWN}) stops (\w+ing\b.*)": r"\1\3 is \2\4",
    rf"({_KNOWN}) stop (\w+ing\b.*)": r"\1 are \2",
}
# Actions, with the states that they leave. One frame shows a state far better than an action.
_THING = r"(?:an?|the|some) (?:\w+ ){0,3}?(?!(?:on|off|up|down|away|out|back)\b)\w+"
_TO_US = r"(?: here| (?:up )?(?:to|at|in front of) (?:the camera|you))?"
_PUTS = r"(?:(?:put|place|drop|leave)s?|has (?:left|put))"
_SHOWS = r"(?:(?:show|bring|deliver)s?|holds? up)"
_MOUNTS = rf"(?:{_COMES}|(?:jump|climb|hop|land|settle)s?) (?:up )?on(?: ?to)?"
_RESULTS = {
    rf"a person {_PUTS} ({_THING}) ((?!.*camera){PLACE})": r"there is \1 \2",
    rf"a person (?:{_PUTS}(?= an? )|{_SHOWS}) ({_THING}){_TO_US}": r"there is \1",
    rf"(.+?) {_MOUNTS} (the .+)": r"\1 is on \2",
    rf"(.+?) {_COMES} (?:any\w* )?(?:near|close to|(?:up )?to) (the .+)": r"\1 is near \2",
    rf"(.+?) {_COMES} in(?:to)? (the (?!frame|shot|picture|room).+)": r"\1 is in \2",
    r"a person opens (the .+)|(the .+?) (?:opens|swings open)": r"\1\2 is open",
    r"(the .+?) (?:comes|turns|switches|goes) on": r"\1 is on",
}
# No picture shows who is whose sister.
_PERSON = any_of(
    r"(?:some|any|every)(?:one|body)|i|me|he|she|him",
    rf"(?:(?:my|our|the) )?{KIN}(?!')",
)


def question_for(request: str) -> Question:
    words = plain(request)
    if not (clause := condition_in(after_stop(words) or words)):
        return Question(f'I asked: "{request[:_QUOTED_CHARS]}" Is that so in this image?')
    opposite = reworded(_ABSENCES, clause)
    return Question(_asking(opposite or clause), wants_no=opposite is not None)


def _asking(clause: str) -> str:
    clause = re.sub(r"\bi am\b", "someone is", clause)
    clause = re.sub(rf"\b{_PERSON}\b", "a person", clause)
    clause = re.sub(rf"\b(?:my|our|your|those)\b|(^|there is |\b{SEE} )that\b", r"\1the", clause)
    clause = reworded(_RESULTS, clause) or clause
    if there := re.fullmatch(
        rf"(?:you (?:can |do )?{SEE}|there (?:is|are)) (?:(?:any|a) signs? of )?(.+?)( {PLACE})?",
        clause,
    ):
        return _is_there(*there.groups(""))
    if came := re.fullmatch(rf"(.+?) (?:has |have )?{_ARRIVES}", clause):
        return _is_there(came[1])
    if placed := re.fullmatch(rf"(.+?) (?:is|are) ({PLACE})", clause):
        return _is_there(placed[1], f" {placed[2]}")
    changes = r"is|are|(?:start|begin)s?(?= \w+ing)|(?:turn|become)s?(?= (?!left|right)\w+$)"
    if state := re.fullmatch(rf"(.+?) ({changes}) (.+)", clause):
        verb = "Is" if state[2].endswith("s") or state[1] == "a person" else "Are"
        return f"{verb} {state[1]} {state[3]} in this image?"
    return f"Does this image show that {clause}?"


def _is_there(thing: str, place: str = "") -> str:
    place = "" if re.fullmatch(f" {HERE}", place) else place
    name = re.sub(r"^(?:an?|the|any|some) ", "", thing)
    is_plural = re.fullmatch(r"(?:\w+ ){0,2}(?:\w+[^sui\W]s|people|children|men|women)", name)
    if is_plural and not re.match("an? ", thing):
        return f"Are there {name}{place} in this image?"
    if thing.startswith("the "):
        thing = f"{'an' if name[0] in 'aeiou' else 'a'} {name}"
    return f"Is there {thing}{place} in this image?"
