"""mcp-chat as an MCP server: the gateway, and the runner for the gateway and the bundled servers."""
