"""Breaks up a model's control tokens in a user's words, so that they are read as text."""

import re
from collections.abc import Collection

# Not every tokenizer that knows these has them as tokens of their own.
GATE_MARKS = ("</silence>", "</response>", "</delegation>", "<delegation>")

# Servers read control tokens in any text, and do not list theirs. These are the usual forms.
USUAL_TOKENS = re.compile(
    r"<[|｜][^<>\s]+>|<\w+\|>|</?[^\W_]*_\w+>|\[/?(?:INST|ARGS|THINK|IMG|gMASK|[A-Z]+_[A-Z_]+)]|"
    r"</?(?:seed:\w+|s|bos|eos|sop|think|SYS|image|video|audio)>|" + "|".join(GATE_MARKS)
)


def broken_up(text: str, control: re.Pattern[str], kept: Collection[str] = ()) -> str:
    def broken(found: re.Match[str]) -> str:
        mark = found[0]  # which may have another inside it
        return mark if mark in kept else f"{mark[0]} {broken_up(mark[1:], control)}"

    return control.sub(broken, text)
