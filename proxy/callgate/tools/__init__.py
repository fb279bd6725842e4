"""Tools that callgate runs itself: the sandboxed built-ins, and those of MCP servers."""
