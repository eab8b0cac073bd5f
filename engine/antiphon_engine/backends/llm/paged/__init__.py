"""This package decodes many sessions at once on torch, from a cache whose memory never moves."""
