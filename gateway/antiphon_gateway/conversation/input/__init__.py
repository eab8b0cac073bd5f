"""Takes in what comes from the user: events, speech and pictures."""
