"""Serves `/v1/chat/completions`, for ordinary chat and for JoyVL's ticks."""
