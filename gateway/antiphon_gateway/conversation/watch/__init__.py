"""Watches a conversation's frames, and speaks up unasked."""
