"""Per-endpoint request adjustments: the endpoint's quirks, and the tools whose definitions it has rejected."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mcp_chat.config.providers import Quirk
from mcp_chat.model.messages import ToolDefinition
from mcp_chat.schema.repair import repair_schema, simplify_schema

_MAX_SIMPLIFIED_DESCRIPTION_CHARS = 1000


@dataclass(frozen=True)
class CompatibilitySettings:
    quirks: frozenset[Quirk]
    simplified_tools: frozenset[str] = frozenset()
    excluded_tools: frozenset[str] = frozenset()

    def add_quirks(self, *quirks: Quirk) -> CompatibilitySettings:
        return replace(self, quirks=self.quirks.union(quirks))

    def adapt_tools(self, tools: Sequence[ToolDefinition]) -> list[ToolDefinition]:
        return [self._adapt_tool(tool) for tool in tools if tool.name not in self.excluded_tools]

    def _adapt_tool(self, tool: ToolDefinition) -> ToolDefinition:
        schema = repair_schema(tool.schema, self.quirks)
        if tool.name in self.simplified_tools or "loose_schemas" in self.quirks:
            description = tool.description[:_MAX_SIMPLIFIED_DESCRIPTION_CHARS]
            return ToolDefinition(tool.name, description, simplify_schema(schema))
        return tool._replace(schema=schema)
