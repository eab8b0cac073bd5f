"""Tells an argument that somebody has given from one that the model has made up.

A value that was given is in the dialogue, or follows from it, as "19:00" does from "seven in the
evening". The model is sure of such a value. It is unsure of an invention, since others would do.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from num2words import num2words

from antiphon_engine.context import uses_in
from antiphon_engine.interfaces import Note, PromptMessage, SceneNote, Token
from antiphon_protocol.link import Tool

# The tokens' chances decide, since a small model that is asked if it invented a value only guesses.
_SURE = 0.7  # derived values have measured over 0.85, and inventions under 0.5
_FAIRLY_SURE = 0.5  # for one that only the instructions or the assistant have named
_SURELY_BLANK = 0.95
# A small number is easily assumed, or taken from the hour or the date that it stood for.
_SMALL_NUMBER, _SURE_OF_NUMBER = 31, 0.9
_PROSE_WORDS = 6  # a longer text is the model's to compose
_UNSPACED = "\u0e00-\u0e7f\u3040-\u9fff"  # scripts in which each sign counts as a word
_WORD = re.compile(rf"\d+|[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+")
# A number is whole only once something follows it.
_JSON_TOKEN = re.compile(
    r'\s*("(?:[^"\\]|\\.)*"|[-\d][\d.eE+-]*(?=[\s,\]}])|true|false|null|[][{}:,])'
)
_DEEPEST_SCHEMA = 16
_LONG_NUMBER_DIGITS = 5  # a shorter one, such as a time, may match an example by chance
_PLACEHOLDER = re.compile(r"\[([^\W\d][^][]*)\]")
_DIGITS = {num2words(digit): str(digit) for digit in range(10)} | {"oh": "0"}
_LARGER = [*map(num2words, [*range(10, 20), *range(20, 100, 10)]), "hundred", "thousand"]
_DIGIT = re.compile(rf"\b(?:(double|triple) )?({'|'.join(_DIGITS)})\b", re.IGNORECASE)
_NUMBER_WORD = rf"(?:{_DIGIT.pattern}|\b(?:{'|'.join(_LARGER)})\b)"
_DIGIT_RUN = re.compile(rf"(?!oh,){_NUMBER_WORD}(?:[ ,-]+{_NUMBER_WORD}){{3,}}", re.IGNORECASE)

_Json = dict[str, Any]


def with_digits(text: str) -> str:
    """Write a number that was read out digit by digit in figures, which a model copies rightly."""

    def figure(found: re.Match[str]) -> str:
        times = {"double": 2, "triple": 3}.get((found[1] or "").casefold(), 1)
        return _DIGITS.get(found[2].casefold(), found[2]) * times

    def figures(run: re.Match[str]) -> str:
        digits = re.sub("[ -]", "", _DIGIT.sub(figure, run[0])).split(",")
        return " ".join(digits) if "".join(digits).isdigit() else run[0]

    return _DIGIT_RUN.sub(figures, text)


class Words:
    def __init__(self, texts: Iterable[object]) -> None:
        text = " ".join(each for each in texts if isinstance(each, str))
        words = _WORD.findall(
            " ".join([text, *(with_digits(r[0]) for r in _DIGIT_RUN.finditer(text))]).casefold()
        )
        self.all, self._run = set(words), f" {' '.join(words)} "

    def quote(self, value: object) -> bool:
        """Say whether a value is there word for word, however it is spaced."""
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        forms = [
            str(value),
            *([num2words(value)] if type(value) is int and 0 <= value <= 100 else []),
        ]
        letters = ("".join(_WORD.findall(form.casefold())) for form in forms)
        return any(each and re.search(f" {' ?'.join(each)} ", self._run) for each in letters)


@dataclass(frozen=True)
class Leaf:
    """A leaf is a string, a number, a boolean or null, at some depth in the arguments."""

    path: tuple[str | int, ...]
    value: Any
    chance: float  # of its least likely token


class Evidence:
    def __init__(self, messages: Sequence[PromptMessage]) -> None:
        parts = [(message.role, part) for message in messages for part in message.parts]
        theirs = (p for role, p in parts if role == "user" and type(p) is not Note)
        seen = (part for _, part in parts if isinstance(part, SceneNote))
        outputs = (_unescaped(use.output or "") for use in uses_in(messages))
        self.told = Words(itertools.chain(theirs, seen, outputs))  # by the user, a tool or the eyes
        self._named = Words(part for _, part in parts)
        own = (p for role, p in parts if role == "assistant" and isinstance(p, str))
        self._blanks = Words(_PLACEHOLDER.findall(" ".join(own)))

    def is_sample(self, value: object, declaration: Words) -> bool:
        """Say whether a value is only a tool's example of a number, or a blank such as "[Name]".

        A model is sure of whatever it copies, so its chance tells nothing here.
        """
        is_long_number = sum(map(str.isdigit, str(value))) >= _LONG_NUMBER_DIGITS
        is_copied = self._blanks.quote(value) or (is_long_number and declaration.quote(value))
        return is_copied and not self.told.quote(value)

    def supports(self, leaf: Leaf) -> bool:
        value, chance = leaf.value, leaf.chance
        if value == "":
            return chance >= _SURELY_BLANK
        if type(value) is int and 0 <= value <= _SMALL_NUMBER:
            was_told = value != 1 and self.told.quote(value)  # "one" is a pronoun too
            return chance >= (_FAIRLY_SURE if was_told else _SURE_OF_NUMBER)
        if isinstance(value, bool) or chance >= _SURE or self.told.quote(value):
            return True
        if chance >= _FAIRLY_SURE and self._named.quote(value):
            return True
        words = _WORD.findall(str(value))
        unseen = [word for word in words if word.casefold() not in self.told.all]
        if any(word.isdigit() for word in unseen):
            return False
        if self.told.quote(str(value).partition(",")[0]):  # the rest qualifies it: "Paris, France"
            return True
        is_reworded = 2 * len(unseen) < len(words) and not any(w.istitle() for w in unseen)
        return is_reworded or len(str(value).split()) >= _PROSE_WORDS


class ArgumentCheck:
    """A check follows one call's arguments as they are written."""

    def __init__(self, tool: Tool, evidence: Evidence) -> None:
        self._root, self._evidence = json.loads(tool.parameters), evidence
        self._declaration = Words([tool.description, tool.parameters])

    def missing(self, tokens: Sequence[Token]) -> str | None:
        """Describe the first required value so far that nobody has given."""
        for leaf, optional, schemas in self._invented(tokens):
            if optional is None:
                name = " ".join(key for key in leaf.path if isinstance(key, str))
                described = next(
                    (each["description"] for each in schemas if "description" in each), ""
                )
                return f"{name} ({described})" if described else name
        return None

    def given(self, tokens: Sequence[Token]) -> _Json:
        """Return whole arguments, without the optional ones that were made up."""
        text = "".join(token.text for token in tokens)
        arguments: _Json = json.JSONDecoder().raw_decode(text.lstrip())[0]
        for _, optional, _ in self._invented(tokens):
            with contextlib.suppress(KeyError):  # it has gone with another of its leaves
                *way, last = optional or [""]
                owner: Any = arguments
                for key in way:
                    owner = owner[key]
                del owner[last]
        return arguments

    def _invented(
        self, tokens: Sequence[Token]
    ) -> Iterator[tuple[Leaf, tuple[str | int, ...] | None, list[_Json]]]:
        """Yield each such leaf, with the nearest key that may be left out, and its schemas."""
        for leaf in leaves(tokens):
            schemas, optional = list(self._branches(self._root)), None
            for depth, key in enumerate(leaf.path, 1):
                if isinstance(key, int):
                    inner = [each.get("items") for each in schemas]
                else:
                    inner = [(each.get("properties") or {}).get(key) for each in schemas]
                    if not any(key in (each.get("required") or ()) for each in schemas):
                        optional = leaf.path[:depth]
                schemas = [branch for each in inner for branch in self._branches(each)]
            is_required = optional is None
            if not any(_offers(each, leaf.value, is_required=is_required) for each in schemas) and (
                leaf.value is None
                or not self._evidence.supports(leaf)
                or self._evidence.is_sample(leaf.value, self._declaration)
            ):
                yield leaf, optional, schemas

    def _branches(self, schema: Any, depth: int = 0) -> Iterator[_Json]:
        """Yield a schema, and each that it refers to or is made of."""
        if not isinstance(schema, dict) or depth > _DEEPEST_SCHEMA:
            return
        yield schema
        others = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key) or ()]
        if isinstance(pointer := schema.get("$ref"), str):
            with contextlib.suppress(LookupError, TypeError, ValueError):
                target = self._root
                for key in pointer.split("/")[1:]:
                    target = target[int(key) if isinstance(target, list) else key]
                others.append(target)
        for each in others:
            yield from self._branches(each, depth + 1)


def _offers(schema: _Json, value: object, *, is_required: bool) -> bool:
    """Say whether the schema itself names this value, which is then nobody's invention."""
    choices = schema.get("enum", ())
    # To pick one of several, such as a day that nobody has named, is to invent it.
    picks = is_required and value is not None and len(choices) > 1
    own = [
        *(() if picks else choices),
        *(schema[key] for key in ("const", "default") if key in schema),
    ]
    return value in own or (value is None and "null" in schema.get("type", ()))


def leaves(tokens: Sequence[Token]) -> Iterator[Leaf]:
    """Yield the leaves of a JSON object that are whole so far."""
    text = "".join(token.text for token in tokens)
    ends = list(itertools.accumulate(len(token.text) for token in tokens))
    path: list[Any] = []  # None where an object's next key is awaited
    at = 0
    while found := _JSON_TOKEN.match(text, at):
        mark, start, at = found[1], at, found.end()
        if mark in "{[":
            path.append(None if mark == "{" else 0)
        elif mark in "}]":
            if not (path := path[:-1]):
                return
        elif mark == ",":
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
        elif mark != ":" and path[-1] is None:
            path[-1] = json.loads(mark)
        elif mark != ":":
            # The token that closes a string also says whether another member follows.
            stop = at - mark.startswith('"')
            own = (
                t for t, end in zip(tokens, ends, strict=True) if start < end < stop + len(t.text)
            )
            yield Leaf(tuple(path), json.loads(mark), min((t.chance for t in own), default=1.0))


def _unescaped(output: str) -> str:
    try:
        return json.dumps(json.loads(output), ensure_ascii=False).replace("\\n", " ")
    except (ValueError, RecursionError):
        return output
