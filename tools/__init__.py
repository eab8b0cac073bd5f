"""Programs for working on Antiphon, which are not shipped with it."""
