"""Generates video, which is steered while it plays."""
