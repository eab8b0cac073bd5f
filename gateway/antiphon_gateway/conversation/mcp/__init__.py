"""Lets a session use the operator's MCP servers. The driver makes the requests."""
