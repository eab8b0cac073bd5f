"""Text normalisation rewrites what is written as it is to be said."""
