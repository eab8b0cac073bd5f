"""The generate and talk loops turn a context into words and their sound."""
