"""The state that an agent's components share: its configuration, its user callbacks and the host's services."""

from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, Protocol

from mcp_chat.asking import Ask, Question
from mcp_chat.config.agent_config import AgentConfig
from mcp_chat.config.settings import Settings
from mcp_chat.config.workspace import Workspace
from mcp_chat.errors import Interface
from mcp_chat.event_bus import EventBus
from mcp_chat.events import Emit, Event, ResourceUpdated, ServerChanged
from mcp_chat.model.client import Model
from mcp_chat.model.pool import ModelPool
from mcp_chat.servers.pool import ServerPool
from mcp_chat.tools.runner import ToolRunner
from mcp_chat.tools.skills import SkillRegistry

_agent_numbers = count(1)


class AgentDependencies(Protocol):
    """The services that all agents of a host share. `Host` implements this."""

    workspace: Workspace
    settings: Settings
    interface: Interface
    shows_deltas: bool
    events: EventBus
    servers: ServerPool
    models: ModelPool
    runner: ToolRunner
    skills: SkillRegistry


@dataclass
class AgentContext:
    host: AgentDependencies
    config: AgentConfig
    ask_handler: Ask | None = None
    listener: Emit | None = None  # receives only this agent's events
    id: str = field(default_factory=lambda: f"agent-{next(_agent_numbers)}")
    _model: Model | None = field(default=None, init=False, repr=False)

    @property
    def model(self) -> Model:
        """The configured model. Raises a `UsageError` that names the missing setting if there is none."""
        settings = self.host.settings
        endpoint = self.config.endpoint or settings.resolve_endpoint(self.config.options)
        pooled_model = self.host.models.get_model(endpoint, settings)
        if not (self._model and self._model.connection is pooled_model.connection):
            self._model = pooled_model.fork()
        return self._model

    def emit(self, event: Event) -> None:
        if not isinstance(event, ServerChanged | ResourceUpdated):
            event = replace(event, agent_id=self.id)
        event = self.host.events.emit(event)
        if self.listener:
            self.listener(event)

    async def ask(self, question: Question) -> Any:
        """Return the user's answer to `question`, or None if there is no `ask_handler`."""
        if not self.ask_handler:
            return None
        return await self.ask_handler(replace(question, agent_id=self.id))
