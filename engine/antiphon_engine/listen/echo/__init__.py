"""Takes the server's own voice out of what the microphone hears."""
