"""Puts a run's results in the terminal and in files."""

import datetime
import io
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

import msgspec
import rich.table
from rich.console import Console

from antiphon_protocol.errors import CommandError
from antiphon_protocol.process.printable import one_line

_Results = TypeVar("_Results")


def timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def check_writable(*paths: str | None) -> None:
    """Refuses a bad path before the run, whose results it would lose."""
    for path in filter(None, paths):
        if Path(path).is_dir() or not os.access(Path(path).parent, os.W_OK):
            raise CommandError(f"Cannot write {path}.")


def write(
    results: _Results, page: Callable[[_Results], str], json: str | None, html: str | None
) -> None:
    if json:
        Path(json).write_bytes(msgspec.json.encode(results))
    if html:
        Path(html).write_text(page(results), encoding="utf-8")


def show(rows: list[list[str]], lines: Iterable[str]) -> None:
    """Prints a table, whose first row is its heading, and lines under it. All stays plain text."""
    table = rich.table.Table(*map(one_line, rows[0]), box=None)
    for row in rows[1:]:
        table.add_row(*map(one_line, row))
    # On Windows a pipe has a legacy code page, which cannot hold every reply.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    width = None if sys.stdout.isatty() else 160
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    console.print(table, "", *map(one_line, lines), sep="\n", soft_wrap=True)
