"""Gives a conversation what it needs from outside: its engine, its clock and other servers."""
