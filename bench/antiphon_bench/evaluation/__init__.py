"""Holds `antiphon eval`, which tests what an agent says and calls."""
