"""Holds the gateway process and the `antiphon` command. Its modules are private."""
