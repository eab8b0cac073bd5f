"""The HTTP API: chat, speech, transcription and pictures."""
