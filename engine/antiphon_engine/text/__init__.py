"""Text normalisation: what is written, as it is to be said."""
