"""A session holds one call's state in the engine: its input, pictures and jobs."""
