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

from antiphon_protocol.errors import CommandError

_Groups = Sequence[type[msgspec.Struct]]


def fields_of(groups: _Groups) -> dict[str, FieldInfo]:
    return {field.name: field for group in groups for field in msgspec.structs.fields(group)}


def add_flags(parser: argparse.ArgumentParser, groups: _Groups) -> None:
    for field in fields_of(groups).values():
        kind, meta = typing.get_args(field.type)
        shape: dict[str, Any] = {}
        if kind is bool:
            shape = {"action": "store_true"}
        elif typing.get_origin(kind) is list:
            shape = {"action": "extend", "nargs": "+"}
        elif typing.get_origin(kind) is typing.Literal:
            shape = {"choices": typing.get_args(kind)}
        shown = kind is not bool and isinstance(field.default, str | int | float)
        shown = shown and field.default != ""
        text = f"{meta.description} (default: {field.default})" if shown else meta.description
        extra = meta.extra or {}
        if "positional" in extra and not field.required:
            shape["nargs"] = "?"
            shape.pop("choices", None)  # argparse would check its own default against them
        names = (
            [field.name]
            if "positional" in extra
            else [_flag(field.name), *extra.get("aliases", ())]
        )
        parser.add_argument(*names, help=text, default=argparse.SUPPRESS, **shape)
    parser.add_argument(
        "--config",
        metavar="FILE.toml",
        default=os.environ.get("ANTIPHON_CONFIG"),
        help="a file of options",
    )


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
            is_positional = "positional" in (typing.get_args(field.type)[1].extra or {})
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
        extra = (typing.get_args(field.type)[1].extra or {}) if name in flags else {}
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
        value = [each.strip() for each in value.split(",")]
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
