"""`python -m antiphon_gateway` is the `antiphon` command."""

from antiphon_gateway.cli.main import main

main()
