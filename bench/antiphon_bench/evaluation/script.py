"""Declares a script's format, and reads one. Every mistake is found before anything is run."""

import contextlib
import difflib
import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from antiphon_bench.plan import merged
from antiphon_protocol.errors import CommandError

_VERSION = 1
_TOML_HINTS = [
    ("\0", "save it as UTF-8"),
    (r"[“”„]|[=\[,] *‘", "use straight quotes, not curly ones"),
    ("\u00a0", "use ordinary spaces, not non-breaking ones"),
    (r"\\", "text with backslashes goes in single quotes"),
]
_T = TypeVar("_T", bound=Struct)
_Text = Annotated[str, Meta(pattern=r"\S")]
_Texts = Annotated[list[_Text], Meta(min_length=1)]


class _Table(Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class Tool(_Table, kw_only=True):
    description: str = ""
    parameters: dict[str, Any] = {}
    output: Any = "Done."
    follow_up: bool = True  # a response is asked for after the output

    @property
    def argument_names(self) -> list[str]:
        properties = self.parameters.get("properties")
        return list(properties) if isinstance(properties, dict) else []


class ExpectedCall(_Table, kw_only=True):
    name: str
    arguments: dict[str, Any] = {}


class Expect(_Table, kw_only=True):
    all: _Texts = []
    any: _Texts = []
    none: _Texts = []
    regex: _Text | None = None
    not_regex: _Text | None = None
    max_words: Annotated[int, Meta(ge=0)] | None = None
    calls: list[ExpectedCall] | None = None
    may_call: _Texts = []
    not_invented: _Texts = []


class Turn(_Table, kw_only=True):
    text: _Text | None = None
    say: _Text | None = None
    audio: _Text | None = None
    greet: _Text | None = None
    picture: _Text | None = None
    camera: _Text | _Texts | bool | None = None
    interrupt: Annotated[float, Meta(gt=0, le=3_600)] | None = None
    pause: Annotated[float, Meta(ge=0, le=3_600)] = 0.0
    expect: Expect | None = None

    @property
    def camera_files(self) -> list[str]:
        if isinstance(self.camera, str):
            return [self.camera]
        return self.camera if isinstance(self.camera, list) else []


class _Defaults(_Table, kw_only=True):
    """A script sets these for all its cases, and a case may lay its own over them."""

    instructions: str | None = None
    tools: dict[str, Tool] = {}
    session: dict[str, Any] = {}
    voice: _Text = "alloy"


class Case(_Defaults, kw_only=True):
    name: _Text
    tags: list[_Text] = []
    turns: Annotated[list[Turn], Meta(min_length=1)]
    expect: Expect | None = None  # of all its turns together

    @property
    def check_count(self) -> int:
        return sum(turn.expect is not None for turn in self.turns) + (self.expect is not None)


class _Script(_Defaults, kw_only=True):
    version: int
    cases: Annotated[list[dict[str, Any]], Meta(min_length=1)]


_NESTED: dict[str, type[Struct]] = {
    "tools": Tool,
    "turns": Turn,
    "expect": Expect,
    "calls": ExpectedCall,
}


def load(path: str) -> list[Case]:
    table, cases = _read(path), dict[str, Case]()
    with located(path):
        if table.get("version") != _VERSION:
            raise CommandError(f"It must begin with `version = {_VERSION}`.")
        script = _convert(table, _Script)
    defaults = {key: table[key] for key in _Defaults.__struct_fields__ if key in table}
    for number, own in enumerate(script.cases, 1):
        place = f"{path}, case {own.get('name', number)!r}"
        with located(place):
            case = _convert(merged(defaults, own), Case)
            if cases.setdefault(case.name, case) is not case:
                raise CommandError("An earlier case has the same name.")
            _validate_case(case)
        for index, turn in enumerate(case.turns):
            with located(f"{place}, turn {index + 1}"):
                _validate_turn(turn, case, is_first=index == 0)
    return list(cases.values())


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Puts the place in a script before any mistake that is found there."""
    try:
        yield
    except CommandError as error:
        raise CommandError(f"{place}: {error}") from None


def suggestion(word: str, known: Collection[str]) -> str:
    """Ends a sentence about an unknown word, with the nearest known one if any is near."""
    near = difflib.get_close_matches(word.lower(), known, n=1)
    return f"; did you mean {near[0]!r}?" if near else "."


def _read(path: str) -> dict[str, Any]:
    try:
        table = tomllib.loads(text := Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CommandError(f"Cannot read {path}: save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = _toml_hint(text, str(error))
        raise CommandError(f"{path} is not valid TOML: {error}{hint}.") from None
    # TOML's dates and times become strings, as they are in a call's arguments.
    return dict(msgspec.to_builtins(table))


def _toml_hint(text: str, error: str) -> str:
    """Names what editors and keyboards put on the faulty line, which the parser does not."""
    number = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().split("\n")[-1]
    return next((f"; {hint}" for signs, hint in _TOML_HINTS if re.search(signs, line)), "")


def _convert(table: dict[str, Any], kind: type[_T]) -> _T:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        cause, _, path = str(error).partition(" - at `$.")
    keys = re.findall(r"[a-z_]+", path)
    # People count from one.
    path = re.sub(r"\[(\d+)\]", lambda index: f" {int(index[1]) + 1}", path.rstrip("`"))
    path = re.sub(r"^turns (\d+)\.?", r"turn \1 ", path).replace("[...]", "").strip()
    at = f" in {path}" if path else ""
    if not (unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL)):
        cause = "Expected some text" if "matching regex" in cause else cause.replace(" | null", "")
        raise CommandError(f"{cause}{at}.")
    key, known = unknown[1], (_NESTED[keys[-1]] if keys else kind).__struct_fields__
    is_expectation = "expect" in known and key in Expect.__struct_fields__
    hint = f"; did you mean 'expect.{key}'?" if is_expectation else suggestion(key, known)
    raise CommandError(f"The key {key!r}{at} is unknown{hint}")


def _validate_case(case: Case) -> None:
    if not case.check_count:
        raise CommandError("It expects nothing, so give it or one of its turns an `expect`.")
    if misplaced := sorted(case.session.keys() & {"instructions", "tools"}):
        raise CommandError(f"`{misplaced[0]}` goes beside `session`, not in it.")
    if case.expect:
        _validate_expect(case.expect, case.tools)


def _validate_turn(turn: Turn, case: Case, *, is_first: bool) -> None:
    if sum(each is not None for each in (turn.text, turn.say, turn.audio, turn.greet)) != 1:
        raise CommandError("A turn needs exactly one of `text`, `say`, `audio` and `greet`.")
    if turn.camera is True:
        raise CommandError("`camera` takes files, or false to turn it off.")
    for name in filter(None, [turn.audio, turn.picture, *turn.camera_files]):
        if re.search(r"[\0-\x1f]", name):
            raise CommandError("A path with backslashes goes in single quotes.")
    if turn.interrupt and is_first:
        raise CommandError("There is no reply yet to interrupt.")
    if turn.interrupt and case.session.get("output_modalities") == ["text"]:
        raise CommandError("Only a spoken reply can be interrupted, and `session` asks for text.")
    if turn.expect:
        _validate_expect(turn.expect, case.tools)


def _validate_expect(expect: Expect, tools: dict[str, Tool]) -> None:
    if expect == Expect():
        raise CommandError("Its `expect` expects nothing.")
    for pattern in filter(None, [expect.regex, expect.not_regex]):
        # Between double quotes TOML reads \b as a backspace, which no reply would ever match.
        if "\b" in pattern:
            raise CommandError("A regular expression with backslashes goes in single quotes.")
        try:
            re.compile(pattern)
        except (re.error, OverflowError) as error:
            raise CommandError(f"'{pattern}' is not a regular expression: {error}.") from None
    if expect.may_call and expect.calls is None:
        raise CommandError("`may_call` has no effect without `calls`.")
    for name in [*(call.name for call in expect.calls or ()), *expect.may_call]:
        if name not in tools:
            raise CommandError(f"The tool {name!r} is not declared{suggestion(name, tools)}")
    if expect.calls == [] and tools.keys() <= set(expect.may_call):
        raise CommandError("`calls = []` cannot fail, since there is no tool that it forbids.")
    for call in expect.calls or ():
        _validate_arguments(call.arguments, tools[call.name].argument_names, repr(call.name))
    every_argument = [name for tool in tools.values() for name in tool.argument_names]
    _validate_arguments(expect.not_invented, every_argument, "any tool")


def _validate_arguments(names: Collection[str], known: list[str], owner: str) -> None:
    for name in names:
        if name not in known:
            raise CommandError(f"{name!r} is not a parameter of {owner}{suggestion(name, known)}")
