"""One session's pictures and jobs."""
