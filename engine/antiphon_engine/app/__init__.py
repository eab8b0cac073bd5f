"""These modules declare the engine's commands, start it, and serve its end of the link."""
