"""A session's use of the operator's MCP servers. The driver makes the requests."""
