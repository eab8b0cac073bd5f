"""Runs the `antiphon` command as `python -m antiphon_gateway`."""

from antiphon_gateway.cli.main import main

main()
