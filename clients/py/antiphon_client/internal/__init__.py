"""Holds what the client shares with Antiphon's own harness. It is no part of the public API.

These are separate modules so that a program which only connects does not load the codecs.
"""
