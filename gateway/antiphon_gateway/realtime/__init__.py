"""Serves calls, which are conversations that a client holds over a transport."""
