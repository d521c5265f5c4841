"""Selects the tools that a model receives: all of them, or a search tool if they take too much context."""

from collections.abc import Sequence

from mcp_chat.agent.context import AgentContext
from mcp_chat.agent.result_truncation import ResultReader
from mcp_chat.errors import ModelError
from mcp_chat.events import Notice
from mcp_chat.model.client import Model
from mcp_chat.model.limits import TrialLimits
from mcp_chat.servers.connection import Connection
from mcp_chat.servers.tool import Tool
from mcp_chat.tools.builtin import BuiltInTool
from mcp_chat.tools.permissions import find_unmatched_rules, report_unmatched_server_rules
from mcp_chat.tools.resource_reader import make_resource_tool
from mcp_chat.tools.script import make_script_tool
from mcp_chat.tools.toolset import Toolset, build_model_catalog

ALWAYS_SEARCH_TOOL_COUNT = 100
MAY_SEARCH_TOOL_COUNT = 30  # above this tool count, search is used if the definitions are also large
MIN_CONTEXT_WINDOW_TOKENS = 2500  # below this, discovering the context window is not worth the delay


class ToolSelector:
    def __init__(self, context: AgentContext, result_reader: ResultReader) -> None:
        self.toolset = Toolset([], [], [], is_searching=False, context_window=0)
        self._context = context
        self._result_reader = result_reader
        self._script_tool = make_script_tool(
            context.host.runner, lambda name: self.toolset.find_tool(name), result_reader.get_value
        )
        self._cache_key: object = None
        self._cached_tools: dict[Connection, list[Tool]] = {}

    @property
    def is_stale(self) -> bool:
        """Whether a server has started since the last `update_toolset` with tools that differ from the cached ones."""
        return any(
            server.state == "ready" and server.tools is not tools for server, tools in self._cached_tools.items()
        )

    async def update_toolset(self, model: Model, limits: TrialLimits) -> Toolset:
        """Return the current toolset, after waiting for the servers whose tools are not yet known.

        The same `Toolset` object is returned until the tools, or another part of its cache key, change.
        """
        config = self._context.config
        servers = [
            server
            for server in await self._context.host.servers.get_servers_with_known_tools()
            if config.uses_server(server.name)
        ]
        self._cached_tools = {server: server.tools for server in servers if server.is_cached}
        lacks_read_result = not self.toolset.exposed_tools and self._result_reader.has_truncated_results
        if self._build_cache_key(servers, model, limits) == self._cache_key and not lacks_read_result:
            return self.toolset
        if not self._cache_key:
            self._warn_about_unmatched_rules(servers)
        catalog = build_model_catalog(servers, config.rules, config.hidden_tools)
        if len(catalog) > MAY_SEARCH_TOOL_COUNT or _count_tool_tokens(catalog) > MIN_CONTEXT_WINDOW_TOKENS:
            await model.discover_context_window()
        should_search = self._should_search(catalog, limits)
        builtin_tools = self._select_builtin_tools(catalog, servers, model, limits.context_window)
        self.toolset = Toolset(
            servers, catalog, builtin_tools, is_searching=should_search, context_window=limits.context_window
        )
        self._cache_key = self._build_cache_key(servers, model, limits)
        return self.toolset

    def _build_cache_key(self, servers: Sequence[Connection], model: Model, limits: TrialLimits) -> object:
        """Return every value that the toolset depends on."""
        server_states = [(server, server.tools, server.metadata) for server in servers]
        return (
            server_states,
            self._context.config,
            self._context.host.skills,
            self._get_tool_mode(limits),
            limits.context_window,
            model,
        )

    def _select_builtin_tools(
        self, catalog: Sequence[Tool], servers: Sequence[Connection], model: Model, context_window: int
    ) -> list[BuiltInTool]:
        """Return only the built-in tools that are useful, so that a model without servers needs no tool calling."""
        available_skills = self._context.host.skills.list_available(servers, self._context.config.rules)
        skills = {name: skill for name, skill in available_skills.items() if skill.is_for_model}
        builtin_tools = []
        if catalog or skills or self._result_reader.has_truncated_results:
            builtin_tools.append(self._result_reader.tool)
        if catalog and self._can_run_scripts(model):
            builtin_tools.append(self._script_tool)
        if skills:
            builtin_tools.append(self._context.host.skills.make_tool(skills, context_window))
        return builtin_tools

    def _can_run_scripts(self, model: Model) -> bool:
        return self._context.config.scripts and model.endpoint.preset.supports_scripts

    def _get_tool_mode(self, limits: TrialLimits) -> str:
        return "search" if limits.rejects_many_tools else self._context.config.tool_mode

    def _should_search(self, catalog: Sequence[Tool], limits: TrialLimits) -> bool:
        mode = self._get_tool_mode(limits)
        token_count = _count_tool_tokens(catalog)
        tool_count = sum(not isinstance(tool, BuiltInTool) for tool in catalog)
        if mode == "search" or (mode == "auto" and tool_count > ALWAYS_SEARCH_TOOL_COUNT):
            return True
        message = (
            f"The tools alone take about {token_count:,} tokens, and the context window is {limits.context_window:,}"
        )
        if mode == "direct":
            if token_count > limits.context_window:  # some engines would silently drop the user's message
                raise ModelError(message, limits.confirmed.larger_window_hint, "Or omit --tool-mode direct.")
            return False
        if token_count > limits.context_window * 2 / 3:
            self._context.emit(
                Notice(f"{message}\nSo the model has to search for them. {limits.confirmed.larger_window_hint}")
            )
            return True
        return tool_count > MAY_SEARCH_TOOL_COUNT and token_count > limits.context_window / 5

    def _warn_about_unmatched_rules(self, servers: Sequence[Connection]) -> None:
        tools: list[Tool] = []
        for server in servers:
            server_tools = [*server.tools, make_resource_tool(server)]
            report_unmatched_server_rules(server.config, server_tools, self._context.emit)
            tools += server_tools
        for option in find_unmatched_rules(self._context.config.rules, tools):
            self._context.emit(
                Notice(f"{option} matches no tool\nIt is a glob on server.tool; the command `tools` lists them.")
            )


def _count_tool_tokens(tools: Sequence[Tool]) -> int:
    return sum(tool.token_count for tool in tools)
