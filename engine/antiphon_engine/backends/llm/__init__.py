"""This package runs language models on this machine."""
