"""Holds the English in which people ask for a watch, as pieces of regular expressions."""

import re

_READ_CHARS = 500  # of a text; what is asked is said early, and the patterns stay quick
_SHORTHAND = {
    "lmk|hmu|lemme know": "let me know",
    "gimme": "give me",
    "wanna": "want to",
    "u|ya": "you",
    "pls|plz": "please",
    "thx": "thanks",
    "msg|txt": "text",
    "wen": "when",
    "thru": "through",
    "outta": "out of",
    "theres": "there is",
    "sum1|some1": "someone",
    "any1": "anyone",
}
_SPELT_OUT = {
    r",? \b(?:uh|um|er)\b,?|\.\.\.": "",
    **{rf"\b(?:{short})\b(?!-)": full for short, full in _SHORTHAND.items()},
    r"\b(can)'?(?:no)?t\b": r"\1 not",
    r"\bwon't\b": "will not",
    r"n't\b": " not",
    r"'m\b": " am",
    r"'re\b": " are",
    r"'ve\b": " have",
    r"\b(i|we)'d\b": r"\1 would",
    r"'s got\b": " has",
    r"\b(it|that|there|what|who|he|she|\w+(?:one|body|thing))'s (?!happened)": r"\1 is ",
    r"'s (?=(?:gone|open|on|off|in|at|by|not|there|here|back|empty|full|ready|done)\b)": " is ",
    r"'s (?=(?:all|nearly|almost|about|still|out|outside|up|asleep|awake|\w{3,}ed)\b)": " is ",
    r"'s (?=\w{3,}ing (?:an?|the|over|up|out|around|in|on|at|to|some\w+)\b)": " is ",
}


def any_of(*choices: str) -> str:
    return f"(?:{'|'.join(choices)})"


_SIGNAL = r"(?:alert|alarm|warning|message|text|notification|ping|nudge|heads[ -]up|shout|buzz)"
# These can only be the asking, wherever they stand. "Shout" may be the thing waited for.
TELL_ME = any_of(
    r"(?:tell|ping|call|message|text|inform|wake|remind|alert|warn|notify)(?:ing)? (?:me|us)",
    r"(?:buzz|nudge|ring|email|update) (?:me|us)|get (?:my|our) attention|flag (?:it|that)",
    r"let(?:ting)? (?:me|us) know|(?:give|send|drop|shoot) (?:me|us) an? [\w-]+(?: up)?",
    r"(?:want|like|love|need|have) to (?:know|be told|hear(?= about it| if| when))",
    rf"(?:want|like|need|get|send|appreciate) an? {_SIGNAL}|heads[ -]up",
)
TELL = any_of(
    TELL_ME,
    r"say(?: so| something| anything)?|speak(?: up)?|shout|yell|holler|report|announce|alert",
    r"ping|beep|notify|flag|(?:sing|call) out|make (?:a|some) (?:sound|noise)",
    r"(?:raise|sound) (?:an|the) al\w+|(?:stay|keep|be) (?:quiet|silent)",
)
WHEN = any_of(
    r"whenever|when|if|once|as soon as|in case|unless|until|whether(?: or not)?",
    r"the (?:moment|minute|second|instant)|(?:every|each|any|next) ?time",
)
WATCH = any_of(
    r"(?:keep )?watch(?:ing)?|(?:keep )?look(?:ing)?(?= out| for)|be on the lookout|monitor",
    r"keep(?:ing)? (?:an eye|watch|a lookout|(?:your|an) eyes? (?:peeled|open))",
)
NOT_MISS = r"(?:do not (?:let (?:me|us)|want to)|make sure (?:i|we) do not) miss"
SEE = any_of(
    r"see|spot|notice|detect|find|recogni[sz]e|make out|come across",
    r"(?:catch|get) (?:sight|a glimpse) of",
)
VIEW = r"(?:view|sight|(?:the )?(?:frame|shot))"
HERE = rf"(?:here|there|around|back|home|visible|present|in {VIEW})"
KIN = r"(?:m[ou]m|dad|grand[mp]a|son|daughter|sister|brother|wife|husband)"
PLACE = r"(?:at|on|in|by|near|under|behind|outside|inside|next to) .+"


def plain(text: str) -> str:
    """Returns the words in lower case, on one line, and with no contractions."""
    text = " ".join(text[:_READ_CHARS].replace("’", "'").lower().split())
    for pattern, spelt in _SPELT_OUT.items():
        text = re.sub(pattern, spelt, text)
    return text


def reworded(forms: dict[str, str], *texts: str) -> str | None:
    """Rewords by the first of the forms that fits one of the texts."""
    matches = ((re.fullmatch(each, text), form) for each, form in forms.items() for text in texts)
    return next((match.expand(form) for match, form in matches if match), None)
