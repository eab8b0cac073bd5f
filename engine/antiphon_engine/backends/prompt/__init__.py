"""This package turns a context into a prompt, and tokens into text."""
