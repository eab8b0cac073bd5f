"""Speech recognisers, and the voice detector."""
