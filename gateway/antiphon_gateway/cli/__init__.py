"""Holds the `antiphon` command, and reads its options."""
