"""The listen loop: audio in; turns and transcripts out."""
