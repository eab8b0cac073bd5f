"""The listen loop turns audio into turns and transcripts."""
