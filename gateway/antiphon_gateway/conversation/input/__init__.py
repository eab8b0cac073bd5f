"""What comes from the user: events, speech and pictures."""
