"""Low-level utilities that do not depend on models or MCP."""
