"""The routes that open, join and end calls, and that make their secrets."""
