"""Holds a conversation's state: its settings, its items and its output."""
