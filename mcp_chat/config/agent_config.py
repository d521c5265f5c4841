"""The resolved settings of one agent. `Settings.resolve_agent_config` builds them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from mcp_chat.config.endpoint import Endpoint
from mcp_chat.config.options import Options


class PermissionRules(NamedTuple):
    """Glob patterns that match `server.tool`. The `allow`, `deny` and `only` settings of each server also apply."""

    allow: Sequence[str] = ()
    deny: Sequence[str] = ()
    approves_all: bool = False

    @classmethod
    def from_options(cls, options: Options) -> Self:
        return cls(options.get("allow", ()), options.get("deny", ()), options.get("yes", False))


@dataclass(frozen=True)
class AgentConfig:
    options: Options = field(default_factory=Options)  # the explicit choices from which the rest was resolved
    endpoint: Endpoint | None = None  # None if no model is set up
    system: str = ""  # replaces the default system prompt
    append_system: str = ""
    server_names: frozenset[str] | None = None  # None for all of the host's servers
    rules: PermissionRules = field(default_factory=PermissionRules)
    hidden_tools: frozenset[str] = frozenset()  # full names; the user can still call them
    tool_mode: str = "auto"
    max_rounds: int = 50
    result_budget: int = 32_000  # bytes
    scripts: bool = True

    def uses_server(self, name: str) -> bool:
        return self.server_names is None or name in self.server_names
