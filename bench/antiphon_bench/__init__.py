"""Holds the harness: `antiphon bench` and `antiphon eval`. Its modules are private."""
