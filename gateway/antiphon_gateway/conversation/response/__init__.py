"""When responses start and stop, and what is prepared between them."""
