"""Declares `antiphon records`, whose code is imported only when it runs."""

from typing import Annotated, Literal

from msgspec import Struct

from antiphon_gateway.options import RecordsFolder
from antiphon_protocol.process.options import Subcommand, positional


class RecordsOptions(Struct, kw_only=True):
    action: Annotated[
        Literal["list", "show", "script", "audio"],
        positional("list; show; script, for `antiphon eval`; or audio, to save WAV files here"),
    ] = "list"
    call: Annotated[str, positional("a call's id or its start, or a record's file")] = "latest"
    records: RecordsFolder = None


def _run(options: RecordsOptions) -> None:
    from antiphon_gateway.cli import record_views

    record_views.run(options.action, options.call, options.records)


records = Subcommand(
    "List the records of calls, show one, or make it a test.", (RecordsOptions,), _run
)
