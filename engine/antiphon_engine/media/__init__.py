"""Decodes and encodes sound, pictures and video."""
