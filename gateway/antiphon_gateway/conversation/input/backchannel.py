"""Tells a listener's "mm-hm" from an interruption."""

import re

# The last three are how a recogniser may spell a hum: "mum", "MMA", or letter by letter.
_HUM = r"[mh]+|[aeu]+[hm]+|h[ua]+[hm]*|o+h*|aha|and|[mh]+[aeiou]m+a?|mm\w*|[a-hj-z]"
_ASSENT = (
    r"ya[hy]|yea|yeah|yep|yup|ok|okay|right|alright|all right|sure|i see|got it|wow|cool|nice"
    r"|great|true|exactly|really|interesting|that s right|go on|ja|oui|sí|si|嗯+|うん|はい"
)
_BACKCHANNEL = re.compile(rf"(?:(?:{_HUM}|{_ASSENT}) )*")
_OBJECTIONS = {"no", "nope", "not", "stop", "wait", "hold", "hang", "sorry", "but", "what", "quiet"}
_MOST_WORDS = 4


def is_backchannel(words: str, *, clear: bool, unfinished: bool = False) -> bool:
    """A cough is one too, and so is a short sound guessed to be a word or two."""
    found = re.findall(r"\w+", words.lower())
    if len(found) > _MOST_WORDS or _OBJECTIONS.intersection(found):
        return False
    # The last word of unfinished speech may be cut off.
    tries = [found, found[:-1]] if unfinished else [found]
    return (not clear and len(found) <= 2) or any(
        _BACKCHANNEL.fullmatch("".join(f"{word[:12]} " for word in each)) for each in tries
    )
