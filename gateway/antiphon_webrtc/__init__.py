"""Holds a gateway's WebRTC connections in a process of their own, with their codecs.

aiortc has no public hooks for a port range, a jitter buffer or a bound on input. This package
overrides a few of its private methods, so `pyproject.toml` holds it and aioice to one series.
"""
