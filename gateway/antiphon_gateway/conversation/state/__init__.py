"""What a conversation holds: its settings, its items and its output."""
