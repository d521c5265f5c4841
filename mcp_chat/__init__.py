"""A terminal chat agent and MCP host. The library's entry point is `open_host`."""

__version__ = "0.3.0.dev0"
__all__ = ["Host", "open_host"]

lazy from mcp_chat.host import Host, open_host
