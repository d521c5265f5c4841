"""The built-in `read_resource` tool, with which the model lists and reads one server's resources."""

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.base.text import truncate_to_line
from mcp_chat.servers.connection import Connection
from mcp_chat.servers.content import make_text_result
from mcp_chat.tools.builtin import BuiltInTool, make_tool_definition
from mcp_chat.tools.tool_call import ToolCall


def make_resource_tool(server: Connection) -> BuiltInTool:
    async def read_resource(call: ToolCall) -> JsonObject:
        if not call.arguments.get("uri"):
            return make_text_result(await _format_resource_list(server))
        result = await server.read_resource(call.arguments["uri"])
        return {"content": [{"type": "resource", "resource": part} for part in result["contents"]]}

    name = "read_resource"
    while any(tool.name == name for tool in server.tools):
        name += "_"
    description = f"Reads one of {server.name}'s resources. Without a uri, lists them."
    definition = make_tool_definition(name, description, {"uri": {"type": "string"}})
    return BuiltInTool(server.name, definition, handler=read_resource)


async def _format_resource_list(server: Connection) -> str:
    lines = []
    for item in [*await server.get_items("resources"), *await server.get_items("templates")]:
        uri = item.get("uri") or item["uriTemplate"]
        lines.append(f"{uri}  {truncate_to_line(item.get('description') or item['name'], 200)}")
    return "\n".join(lines) or "It has no resources."
