"""Serves the HTTP API: chat, speech, transcription and pictures."""
