"""Reads a watch request that is worded in English."""
