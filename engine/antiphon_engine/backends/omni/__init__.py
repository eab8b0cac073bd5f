"""Qwen3-Omni: a thinker that hears and sees, a talker that follows its text, and a vocoder."""
