"""These back ends detect speech and transcribe it."""
