"""Holds a call as a state machine, with no I/O and no clock. Start at `conversation.py`."""
