"""Holds measurements for Antiphon's own developers. They are not installed with it."""

import antiphon_engine  # noqa: F401  (switches usage reports off before anything else is imported)
