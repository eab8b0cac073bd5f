"""The HTTP server: its routes, its ports and its start."""
