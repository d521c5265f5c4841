"""Command definitions, shared by the command line, the chat, help, completion and the reference page.

`--help` imports these modules, so they import expensive dependencies lazily.
"""

# The import order is the order of the commands in the help.
from mcp_chat.commands import (  # noqa: F401, I001
    tools,
    resources,
    skills,
    servers,
    daemon,
    authoring,
    conversation,
    results,
    model,
    config,
    doctor,
    serve,
    chat,
)
from mcp_chat.commands.registry import get_commands

__all__ = ["get_commands"]
