"""Built-in tools, which the host implements itself."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.servers.tool import Tool
from mcp_chat.tools.tool_call import ToolCall

type ToolHandler = Callable[[ToolCall], Awaitable[JsonObject]]  # returns an MCP result in wire format


@dataclass(frozen=True, eq=False, kw_only=True)
class BuiltInTool(Tool):
    """A tool that `handler` implements. If `server` is set, that server's deny rules and approvals apply to it."""

    handler: ToolHandler


def make_tool_definition(
    name: str, description: str, parameters: JsonObject, required: Sequence[str] = ()
) -> JsonObject:
    """Return the MCP definition of a tool that has no side effects itself, annotated as read-only."""
    return {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": parameters, "required": list(required)},
        "annotations": {"readOnlyHint": True},
    }
