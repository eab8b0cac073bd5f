"""The `antiphon` command, and how its options are read."""
