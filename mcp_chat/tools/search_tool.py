"""The `search_tools` and `call_tool` tools, with which the model uses a catalog that is too large to send."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from mcp_chat.base.json_codec import JsonObject, to_json
from mcp_chat.base.text import compute_fair_share, encode_utf8, truncate_to_line
from mcp_chat.model.messages import ToolDefinition
from mcp_chat.schema.repair import repair_schema
from mcp_chat.servers.content import make_text_result
from mcp_chat.servers.tool import Tool
from mcp_chat.tools.builtin import BuiltInTool, make_tool_definition
from mcp_chat.tools.tool_call import ToolCall
lazy from mcp_chat.tools.search_index import ToolIndex

MAX_LISTING_BYTES = 9000
MAX_DETAILED_RESULTS = 5
MAX_NAME_ONLY_RESULTS = 10  # further matches, listed by name only
_MIN_SAMPLE_BYTES = 20

# An envelope without a handler: `Toolset.unwrap_envelope` extracts the inner call, which is passed to the runner.
CALL_TOOL = Tool(
    "",
    make_tool_definition(
        "call_tool",
        "Calls a tool that search_tools found.",
        {
            "name": {"type": "string"},
            "arguments": {
                "type": "object",
                "additionalProperties": True,
                "description": "As the tool's parameters describe",
            },
        },
        required=["name"],
    ),
)


def to_tool_definition(tool: Tool) -> ToolDefinition:
    """Return the definition of `tool` that is sent to the model."""
    description = tool.description
    was_renamed = tool.server and tool.portable_name != f"{tool.server}__{tool.name}"
    if was_renamed:
        description = f"({truncate_to_line(tool.full_name, 200)}) {description}"
    return ToolDefinition(tool.portable_name, description, tool.schema)


def make_search_tool(tools: Sequence[Tool], context_window: int) -> BuiltInTool:
    @cache
    def get_index() -> ToolIndex:
        return ToolIndex(tools)

    async def search_tools(call: ToolCall) -> JsonObject:
        query = call.arguments["query"].strip()
        exact_matches = [tool for tool in tools if query in (tool.name, tool.full_name, tool.portable_name)]
        matches = exact_matches or get_index().search(query, MAX_DETAILED_RESULTS + MAX_NAME_ONLY_RESULTS)
        lines = [_format_match(tool) for tool in matches[:MAX_DETAILED_RESULTS]]
        if matches[MAX_DETAILED_RESULTS:]:
            lines.append(f"Also: {', '.join(tool.portable_name for tool in matches[MAX_DETAILED_RESULTS:])}")
        return make_text_result("\n".join(lines) or "No tool matches. Try other keywords, or another language.")

    description = (
        "Finds tools and shows their parameters; then use call_tool. Search before you say that something cannot be "
        "done. Give a few keywords in the language of the tools, or an exact name. "
        f"The servers and their tools:\n{_format_server_list(tools, min(MAX_LISTING_BYTES, context_window // 4))}"
    )
    definition = make_tool_definition("search_tools", description, {"query": {"type": "string"}}, required=["query"])
    return BuiltInTool("", definition, handler=search_tools)


def _format_match(tool: Tool) -> str:
    name, description, schema = to_tool_definition(tool)
    return to_json({"name": name, "description": description[:2000], "parameters": repair_schema(schema)})


def _format_server_list(tools: Sequence[Tool], remaining_bytes: int) -> str:
    """List every server with as many of its tool names as `remaining_bytes` allows."""
    names_by_server = defaultdict(list)
    for tool in tools:
        names_by_server[tool.server].append(tool.name)
    headings = {server: f"{server} ({len(tool_names)}): " for server, tool_names in names_by_server.items()}
    remaining_bytes -= sum(
        len(encode_utf8(f"{heading}, …\n")) for heading in headings.values()
    )  # each line without its names
    share_bytes = compute_fair_share(
        remaining_bytes, [len(encode_utf8(", ".join(tool_names))) for tool_names in names_by_server.values()]
    )
    return "\n".join(
        headings[server] + _sample_names(tool_names, max(share_bytes, _MIN_SAMPLE_BYTES))
        for server, tool_names in names_by_server.items()
    )


def _sample_names(names: list[str], max_bytes: int) -> str:
    """Join every nth of `names` within `max_bytes`. An even sample is more informative than the first few names."""
    stride = math.ceil(len(encode_utf8(", ".join(names))) / max_bytes)
    if stride <= 1:
        return truncate_to_line(", ".join(names), max_bytes)
    return truncate_to_line(", ".join(names[::stride]), max_bytes) + ", …"
