"""Starts and stops responses, and prepares for the next one between them."""
