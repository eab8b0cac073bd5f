"""The engine's commands, its start, and its end of the link."""
