"""Runs model work in short steps, by deadline."""
