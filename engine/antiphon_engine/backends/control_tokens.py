"""Keeps a model's control tokens, where a user has written them, from being read as such."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from antiphon_engine.models import Marked

# Not every tokenizer that knows these has them as tokens of their own.
GATE_MARKS = ("</silence>", "</response>", "</delegation>", "<delegation>")


def defused(text: str, control: re.Pattern[str], meant: Collection[str] = ()) -> str:
    """A control token in a user's words is broken by a space, and read as text."""
    kept = GATE_MARKS if isinstance(text, Marked) else meant

    def broken(found: re.Match[str]) -> str:
        mark = found[0]  # which may have another inside it
        return mark if mark in kept else f"{mark[0]} {defused(mark[1:], control)}"

    return control.sub(broken, text)


def defused_json(value: dict[str, Any], control: re.Pattern[str]) -> dict[str, Any]:
    """It takes decoded JSON, since in JSON as it was sent an escape may hide a token."""
    plain: dict[str, Any] = json.loads(defused(json.dumps(value, ensure_ascii=False), control))
    return plain


def arguments_of(text: str, control: re.Pattern[str]) -> dict[str, Any]:
    try:
        return defused_json(msgspec.json.decode(text, type=dict[str, Any]), control)
    except (msgspec.DecodeError, RecursionError):  # a client may store any text
        return {}


def any_of(texts: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")
