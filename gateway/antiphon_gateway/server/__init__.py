"""Builds the HTTP server, and runs it."""
