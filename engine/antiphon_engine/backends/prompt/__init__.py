"""A context as a prompt, and tokens as text."""
