"""The generate and talk loops: a context in; words and their sound out."""
