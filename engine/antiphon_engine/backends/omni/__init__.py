"""Qwen3-Omni has a thinker that hears and sees, a talker that follows its text, and a vocoder."""
