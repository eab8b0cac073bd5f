"""Reads a subcommand's options: flags, then `ANTIPHON_*` variables, then the config file."""

import argparse
import difflib
import os
import tomllib
import typing
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import FieldInfo

from antiphon_gateway.cli.sections import sections
from antiphon_protocol.errors import CommandError

_Groups = Sequence[type[msgspec.Struct]]
_CONFIG = "a file of options"


def fields_of(groups: _Groups) -> dict[str, FieldInfo]:
    return {field.name: field for group in groups for field in msgspec.structs.fields(group)}


def add_flags(parser: argparse.ArgumentParser, groups: _Groups) -> None:
    fields = fields_of(groups)
    positionals = [name for name, field in fields.items() if "positional" in _extra(field)]
    for name in positionals:
        parser.add_argument(name, **_shape(fields[name]))
    for title, names in sections([*(n for n in fields if n not in positionals), "config"]).items():
        section = parser.add_argument_group(title)
        for name in names:
            if name in fields:
                aliases = _extra(fields[name]).get("aliases", ())
                section.add_argument(_flag(name), *aliases, **_shape(fields[name]))
            else:
                given = os.environ.get("ANTIPHON_CONFIG")
                section.add_argument("--config", metavar="FILE.toml", default=given, help=_CONFIG)


def usage_of(groups: _Groups) -> str:
    names = [name for name, field in fields_of(groups).items() if "positional" in _extra(field)]
    return " ".join(["%(prog)s", *map(str.upper, names), "[flags]"])


def refusal_of(unknown: Sequence[str], groups: _Groups) -> str:
    """Returns what to say of arguments that the subcommand does not take."""
    if not (given := next((each for each in unknown if each.startswith("--")), None)):
        return f"unrecognized arguments: {' '.join(unknown)}"
    given, known = given.partition("=")[0], [*map(_flag, fields_of(groups)), "--config"]
    near = difflib.get_close_matches(given.replace("_", "-").lower(), known, n=1, cutoff=0.7)
    near = near or [each for each in known if each.startswith(given)]
    return f"there is no flag {given}" + (f"; did you mean {near[0]}?" if near else ". See --help.")


def _extra(field: FieldInfo) -> dict[str, Any]:
    return typing.get_args(field.type)[1].extra or {}


def _shape(field: FieldInfo) -> dict[str, Any]:
    kind, meta = typing.get_args(field.type)
    is_list, shape = typing.get_origin(kind) is list, dict[str, Any](default=argparse.SUPPRESS)
    if "positional" in _extra(field):
        shape |= {} if field.required else {"nargs": "*" if is_list else "?"}
    elif kind is bool:
        shape["action"] = "store_true"
    elif typing.get_origin(kind) is typing.Literal:
        shape["choices"] = typing.get_args(kind)
    else:
        shape |= {"action": "extend", "nargs": "+"} if is_list else {}
        shape["metavar"] = field.name.rpartition("_")[2].upper()
    shown = (
        kind is not bool and isinstance(field.default, str | int | float) and field.default != ""
    )
    return shape | {"help": meta.description + f" (default: {field.default})" * shown}


def read_config(path: str, known: Collection[str]) -> dict[str, Any]:
    """Reads a config file. It may serve every subcommand, so `known` is all their options."""
    try:
        table = tomllib.loads(text := Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CommandError(f"Cannot read {path}: save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = " A path with backslashes goes in single quotes." if "\\" in text else ""
        raise CommandError(f"{path} is not valid TOML: {error}.{hint}") from None
    config = {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) not in known:
            near = difflib.get_close_matches(name.lower(), known, n=1)
            hint = f"; did you mean '{near[0]}'?" if near else "."
            raise CommandError(f"{path} has an unknown key {key!r}{hint}")
        config[name] = value
    return config


def resolve(
    group: type[msgspec.Struct], flags: dict[str, Any], config: dict[str, Any]
) -> msgspec.Struct:
    values = {}
    for name, field in fields_of([group]).items():
        variable = f"ANTIPHON_{name.upper()}"
        if name in flags:
            is_positional = "positional" in _extra(field)
            source, value = f"The {name}" if is_positional else _flag(name), flags[name]
        elif os.environ.get(variable):
            source, value = variable, os.environ[variable]
        elif name in config:
            source, value = f"'{name}' in the config file", config[name]
        elif field.required:
            raise CommandError(f"{_flag(name)} is required.")
        else:
            continue
        values[name] = _convert(value, field, source)
    return group(**values)


def refuse_idle(options: Sequence[msgspec.Struct], flags: Collection[str]) -> None:
    """Refuses a flag that would do nothing. A variable or a key may be meant for another run."""
    values = {name: getattr(each, name) for each in options for name in each.__struct_fields__}
    for name, field in fields_of([type(each) for each in options]).items():
        extra = _extra(field) if name in flags else {}
        if "unless" in extra and values[extra["unless"]] is not None:
            raise CommandError(f"{_flag(name)} has no effect with {_flag(extra['unless'])}.")
        if "needs" in extra:
            other, _, wanted = extra["needs"].partition("=")
            if values[other] is None or (wanted and values[other] != wanted):
                raise CommandError(f"{_flag(name)} has no effect without {_flag(extra['needs'])}.")


def _convert(value: Any, field: FieldInfo, source: str) -> Any:
    kind, meta = typing.get_args(field.type)
    takes_first = "first" in (meta.extra or {})
    if (takes_first or typing.get_origin(kind) is list) and isinstance(value, str):
        is_prose = "positional" in _extra(field)
        value = [value] if is_prose else [each.strip() for each in value.split(",")]
    if takes_first and isinstance(value, list):
        value = value[0] if value else ""
    if type(None) in typing.get_args(kind):  # None is only ever the default
        kind = typing.get_args(kind)[0]
    try:
        if typing.get_origin(kind) is dict and isinstance(value, str):  # a table in the file
            value = msgspec.json.decode(value)
        return msgspec.convert(value, typing.Annotated[kind, meta], strict=False)
    except msgspec.DecodeError as error:
        in_words = "matching regex" in str(error) and not isinstance(value, dict)
        cause = f"Expected {meta.description}" if in_words else error
        raise CommandError(f"{source} is not valid: {cause}.") from None


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
