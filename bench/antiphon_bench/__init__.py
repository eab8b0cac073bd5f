"""Holds the load harness, `antiphon bench`. Its modules are private."""
