"""Tools of MCP servers, on the official SDK. Imported only when the policy names a server."""
