"""Chooses, downloads and loads the models."""
