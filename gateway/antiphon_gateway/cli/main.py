"""Runs the `antiphon` command. Each package adds its subcommands by entry point."""

import argparse
import importlib.metadata
import logging
import os
import sys

from antiphon_gateway.cli import flags
from antiphon_protocol.errors import CommandError
from antiphon_protocol.process import printable
from antiphon_protocol.process.options import LogOptions, Subcommand

_INTERRUPTED = 130


def main() -> None:
    entries = importlib.metadata.entry_points(group="antiphon.commands")
    commands: dict[str, Subcommand] = {entry.name: entry.load() for entry in entries}
    parser = argparse.ArgumentParser(
        prog="antiphon", description="Live voice and video conversation with open models."
    )
    parser.add_argument(
        "--version", action="version", version=importlib.metadata.version("antiphon")
    )
    parsers = parser.add_subparsers(dest="command", required=True)
    for name, command in commands.items():
        subparser = parsers.add_parser(
            name,
            help=command.summary,
            usage=flags.usage_of(command.options),
            description=command.summary,
            epilog="Each flag is also a variable (--api-key is ANTIPHON_API_KEY) and a config key.",
            allow_abbrev=False,  # a later flag could make an abbreviation ambiguous
        )
        flags.add_flags(subparser, command.options)
    if (name := "".join(sys.argv[1:2])) not in commands:
        parser.parse_args()  # which prints the help, the version or an error, and exits
    # Flags may stand between positional arguments, even those that can be left out.
    parsed, unknown = parsers.choices[name].parse_known_intermixed_args(sys.argv[2:])
    if unknown:
        parsers.choices[name].error(flags.refusal_of(unknown, commands[name].options))
    given = vars(parsed)

    logging.basicConfig(format="%(message)s")
    command = commands[name]
    try:
        known = flags.fields_of([group for each in commands.values() for group in each.options])
        config = {}
        if path := given["config"]:
            config = flags.read_config(path, known)
            os.environ["ANTIPHON_CONFIG"] = path  # for the server that `bench` starts
        options = [flags.resolve(group, given, config) for group in command.options]
        flags.refuse_idle(options, given)
        # Only a server says so. A client is expected to pass over most of a shared file.
        unused = sorted(config.keys() - flags.fields_of(command.options).keys())
        if unused and LogOptions in command.options:
            others = ", ".join(unused)
            print(f"These keys are for other commands, and have no effect here: {others}.")
        command.run(*options)
    except CommandError as error:
        print(printable.indented(str(error)), file=sys.stderr)
        sys.exit(CommandError.EXIT_STATUS)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
