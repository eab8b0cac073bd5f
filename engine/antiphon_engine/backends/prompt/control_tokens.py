"""Keeps a model's control tokens, where a user has written them, from being read as such."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from antiphon_engine.interfaces import Marked
from antiphon_protocol.control_text import GATE_MARKS, broken_up


def defused(text: str, control: re.Pattern[str], meant: Collection[str] = ()) -> str:
    return broken_up(text, control, GATE_MARKS if isinstance(text, Marked) else meant)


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
