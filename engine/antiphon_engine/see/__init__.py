"""This package lets a chat model see through a vision model, and tells it when it cannot."""
