"""The tools that the model receives: the full catalog, or a search tool if the catalog is large."""

from collections.abc import Collection, Iterable, Sequence

from mcp_chat.base.json_codec import JsonObject
from mcp_chat.config.agent_config import PermissionRules
from mcp_chat.errors import UsageError
from mcp_chat.schema.coercion import parse_quoted_arguments, remove_invalid_nulls
from mcp_chat.schema.validation import find_validation_errors
from mcp_chat.servers.connection import Connection
from mcp_chat.servers.pool import resolve_qualified_name
from mcp_chat.servers.tool import Tool
from mcp_chat.tools.builtin import BuiltInTool
from mcp_chat.tools.permissions import is_denied, match_any_glob
from mcp_chat.tools.resource_reader import make_resource_tool
from mcp_chat.tools.search_tool import CALL_TOOL, make_search_tool, to_tool_definition
from mcp_chat.tools.tool_call import InvalidArgumentsError

MAX_INSTRUCTIONS_CHARS = 4000
MAX_SEARCH_MODE_INSTRUCTIONS_CHARS = 1000


def list_permitted_tools(servers: Iterable[Connection], rules: PermissionRules) -> list[Tool]:
    return [tool for server in servers for tool in server.tools if not is_denied(rules, tool, server.config)]


def build_model_catalog(servers: Iterable[Connection], rules: PermissionRules, hidden: Collection[str]) -> list[Tool]:
    """Return the server tools available to the model, and `read_resource` for each server that has resources."""
    catalog = []
    for server in servers:
        tools = [tool for tool in server.tools if tool.is_for_model and tool.full_name not in hidden]
        if server.has_capability("resources"):
            tools.append(make_resource_tool(server))
        catalog += [tool for tool in tools if not is_denied(rules, tool, server.config)]
    return catalog


class Toolset:
    """A fixed set of tools, so that every request that uses it starts with the same bytes."""

    def __init__(
        self,
        servers: Sequence[Connection],
        catalog: Sequence[Tool],
        builtin_tools: Sequence[BuiltInTool],
        *,
        is_searching: bool,
        context_window: int,
    ) -> None:
        """`builtin_tools` are listed after the other tools, and are exposed directly even with tool search."""
        self.is_searching = is_searching
        self._catalog = catalog
        exposed_tools = list(catalog)
        if catalog and is_searching:
            pin_patterns = {server.name: server.config.pin for server in servers}
            pinned_tools = [tool for tool in catalog if match_any_glob(pin_patterns[tool.server], tool.name)]
            exposed_tools = [make_search_tool(catalog, context_window), CALL_TOOL, *pinned_tools]
        exposed_tools += builtin_tools
        self.exposed_tools = exposed_tools
        self.definitions = [to_tool_definition(tool) for tool in exposed_tools]
        self.tokens = sum(tool.token_count for tool in exposed_tools)
        self._tools_by_name = {tool.portable_name: tool for tool in [*catalog, *exposed_tools]}
        max_chars = MAX_SEARCH_MODE_INSTRUCTIONS_CHARS if is_searching else MAX_INSTRUCTIONS_CHARS
        self.instructions = "".join(format_server_instructions(server, max_chars) for server in servers)

    def find_tool(self, name: str) -> Tool:
        """Return the tool called `name`: either the name sent to the model or one that the user may have written."""
        if name in self._tools_by_name:
            return self._tools_by_name[name]
        try:
            return resolve_qualified_name("tool", name, [(tool.server, tool.name, tool) for tool in self._catalog])
        except UsageError as error:
            if self.is_searching:
                error.args += ("Find tools with search_tools.",)
            raise

    def get_display_name(self, name: str) -> str:
        tool = self._tools_by_name.get(name)
        return tool.full_name if tool and tool is not CALL_TOOL else ""

    def unwrap_envelope(self, tool: Tool, arguments: JsonObject) -> tuple[Tool, JsonObject]:
        """Return the inner tool and arguments of a `call_tool` call, or `tool` and `arguments` for any other call.

        Approvals, deny rules and the display then all refer to the inner tool.
        """
        if tool is not CALL_TOOL:
            return tool, arguments
        envelope = remove_invalid_nulls(parse_quoted_arguments(arguments, tool.schema), tool.schema, {})
        errors = find_validation_errors(envelope, tool.schema)
        if errors:
            raise InvalidArgumentsError(tool, errors)
        inner_tool = self.find_tool(envelope["name"])
        if inner_tool is CALL_TOOL:
            raise UsageError("Not run: name a tool that search_tools found.")
        return inner_tool, envelope.get("arguments", {})


def format_server_instructions(server: Connection, max_chars: int) -> str:
    text = server.metadata.instructions.strip()[:max_chars] if server.metadata else ""
    if not text:
        return ""
    text = text.replace("</server-", "</ server-")  # so that the text cannot close the enclosing tag
    return f"\n\n<server-instructions from={server.name!r}>\n{text}\n</server-instructions>"
