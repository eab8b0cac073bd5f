"""OpenAI's HTTP routes for speech, transcription and images, and what all routes share."""
