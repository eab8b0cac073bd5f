"""Calls: conversations that a client holds over a transport."""
