"""Models that judge whether a speaker's turn is over."""
