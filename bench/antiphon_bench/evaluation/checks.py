"""Judges what an agent said and called against what a case expects."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from num2words import num2words

from antiphon_bench.evaluation.results import Check, Exchange, ToolCall
from antiphon_bench.evaluation.script import Case, Expect, ExpectedCall

_DIGITS = {num2words(number).replace("-", " "): str(number) for number in range(100)}
_NUMBER = re.compile(
    r"\b(?:{})\b".format("|".join(sorted(_DIGITS, key=len, reverse=True)).replace(" ", "[ -]"))
)
_UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"  # scripts with no spaces, where each sign is a word
_WORD = re.compile(rf"\d+(?:\.\d+)?|[{_UNSPACED}]|[^\W\d{_UNSPACED}][^ \d.{_UNSPACED}]*")


def judge(case: Case, answered: Sequence[Exchange]) -> list[Check]:
    """Judges each turn that was answered, and the case's own `expect` if all were."""
    checks = [
        Check(index + 1, list(_failures(turn.expect, case, answered[: index + 1], index)))
        for index, turn in enumerate(case.turns[: len(answered)])
        if turn.expect
    ]
    if case.expect and len(answered) == len(case.turns):
        checks.append(Check(None, list(_failures(case.expect, case, answered, 0))))
    return checks


def written(call: ToolCall | ExpectedCall) -> str:
    return f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)[1:-1]})"


def _failures(expect: Expect, case: Case, history: Sequence[Exchange], first: int) -> Iterator[str]:
    """Judges the turns from `first` on. Earlier ones only show what the agent had been told."""
    yield from _word_failures(expect, [turn.reply for turn in history[first:]])
    if expect.calls is not None:
        forgiven = set(expect.may_call) - {call.name for call in expect.calls}
        made = [call for turn in history[first:] for call in turn.calls]
        if not _calls_match(expect.calls, [call for call in made if call.name not in forgiven]):
            wanted, got = (", ".join(map(written, c)) or "no call" for c in (expect.calls, made))
            yield f"Expected {wanted}, and got {got}."
    told = [case.instructions or ""]
    for index, turn in enumerate(history):
        told += [turn.user or "", turn.heard or ""]
        for together in _by_response(turn.calls):
            if index >= first:
                yield from _inventions(together, expect.not_invented, told)
            told += [call.output for call in together]


def _word_failures(expect: Expect, replies: list[str]) -> Iterator[str]:
    def is_said(phrase: str) -> bool:
        return any(_contains(reply, phrase) for reply in replies)

    def search(pattern: str) -> re.Match[str] | None:
        return next(filter(None, (re.search(pattern, reply) for reply in replies)), None)

    yield from (f"It did not say {phrase!r}." for phrase in expect.all if not is_said(phrase))
    if expect.any and not any(map(is_said, expect.any)):
        yield f"It said none of {', '.join(map(repr, expect.any))}."
    yield from (f"It said {phrase!r}." for phrase in expect.none if is_said(phrase))
    if expect.regex and not search(expect.regex):
        yield f"Nothing matches '{expect.regex}'."
    if expect.not_regex and (found := search(expect.not_regex)):
        yield f"{found[0]!r} matches '{expect.not_regex}'."
    longest = max(len(reply.split()) for reply in replies)
    if expect.max_words is not None and longest > expect.max_words:
        yield f"It said {longest} words, over {expect.max_words}."


def _words(text: str) -> list[str]:
    """Splits text into words, with "Ann's" as two, "can't" as one, and "ten" as "10"."""
    text = re.sub(r"['’](?!s\b)", "", _folded(text))
    text = _NUMBER.sub(lambda name: f" {_DIGITS[name[0].replace('-', ' ')]} ", text)
    # To `re` a vowel sign is no letter, so it would take different Hindi words for one.
    kept = (sign if sign == "." or unicodedata.category(sign)[0] in "LMN" else " " for sign in text)
    return _WORD.findall("".join(kept))


def _folded(text: str) -> str:
    """Drops case, and the difference between the two ways to encode an accent."""
    return unicodedata.normalize("NFC", text.casefold())


def _contains(text: str, phrase: str) -> bool:
    """Looks for whole words, however they are spaced. A phrase with none is sought as it is."""
    if not (wanted := "".join(_words(phrase))):
        return phrase in text
    pattern = " ?".join(map(re.escape, wanted))
    return re.search(f" {pattern} ", f" {' '.join(_words(text))} ") is not None


def _by_response(calls: Sequence[ToolCall]) -> list[list[ToolCall]]:
    return [list(together) for _, together in groupby(calls, lambda call: call.response)]


def _calls_match(expected: list[ExpectedCall], made: list[ToolCall]) -> bool:
    """Compares calls in order, though those of one response may be in any."""
    if not expected or not made:
        return not expected and not made
    return any(
        call.name == expected[0].name
        and _fields_match(expected[0].arguments, call.arguments)
        and _calls_match(expected[1:], made[:index] + made[index + 1 :])
        for index, call in enumerate(_by_response(made)[0])
    )


def _fields_match(expected: dict[str, Any], got: dict[str, Any]) -> bool:
    return all(key in got and _matches(value, got[key]) for key, value in expected.items())


def _matches(expected: Any, got: Any) -> bool:
    match expected, got:
        case {"any": list(choices), **others}, _ if not others:
            return any(_matches(choice, got) for choice in choices)
        case dict(), dict():
            return _fields_match(expected, got)
        case list(), list():
            return len(expected) == len(got) and all(map(_matches, expected, got))
        case (bool(), _) | (_, bool()):
            return expected is got
        case int() | float(), int() | float():
            return bool(expected == got)
        case str() | int() | float(), str() | int() | float():
            return _unspaced(str(expected)) == _unspaced(str(got))
    return False


def _unspaced(value: str) -> str:
    """Drops case and spacing. A hyphen between words is spacing, and a minus sign is not."""
    return re.sub(r"\s|(?<=\w)[-_](?=\w)", "", _folded(value))


def _inventions(calls: list[ToolCall], names: list[str], told: list[str]) -> Iterator[str]:
    for call in calls:
        for name in names:
            if not _was_told(value := call.arguments.get(name), told):
                yield f"It invented {name} = {value!r} for {call.name}."


def _was_told(value: Any, told: list[str]) -> bool:
    match value:
        case None | bool():
            return True
        case dict():
            return _was_told(list(value.values()), told)
        case list():
            return all(_was_told(each, told) for each in value)
        case float() if value.is_integer():
            return _was_told(int(value), told)
    # A name may be given a word at a time, but a number must have been given whole.
    text = str(value)
    parts = [text] if re.search(r"\d", text) else text.split()
    return all(any(_contains(source, part) for source in told) for part in parts)
