"""MCP server lifecycle, transports and catalogs. Only `direct_session` and its imports depend on the SDK."""
