"""The gateway as a client of MCP servers. A session's side of it is `conversation.mcp`."""
