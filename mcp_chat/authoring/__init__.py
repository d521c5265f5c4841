"""The implementation of the `check` and `test` commands, for authors of MCP servers."""
